import { log } from "../core/log.js";
import { formatDuration } from "../core/units.js";
import type { RunProgress } from "../lab/bench/run-launches.js";
import { printable } from "./output.js";

const PLAIN_LINE_MS = 10_000;
const ERASE_LINE = "\r\x1b[K";

/** A line on stderr for each run that ends. What happens between is redrawn on a terminal, and now and then in a log. */
export function showRuns(): { show(progress: RunProgress): void; end(): void } {
  const shown = log.isLevelEnabled("info");
  const live = shown && process.stderr.isTTY;
  let first: { atMs: number; done: number } | undefined;
  let lastMs = performance.now();
  return {
    show({ done, total, text, lasting }) {
      const nowMs = performance.now();
      first ??= { atMs: nowMs, done };
      const leftMs = ((nowMs - first.atMs) * (total - done)) / (done - first.done);
      const left = lasting && leftMs > 0 && leftMs < Infinity ? ` (${formatDuration(leftMs)} left)` : "";
      const line = `[${done}/${total}] ${printable(text)}${left}`;
      if (live) {
        process.stderr.write(
          `${ERASE_LINE}${lasting ? `${line}\n` : `${line.slice(0, process.stderr.columns - 1)}\r`}`,
        );
      } else if (shown && (lasting || nowMs - lastMs > PLAIN_LINE_MS)) {
        process.stderr.write(`${line}\n`);
        lastMs = nowMs;
      }
    },
    end: () => void (live && process.stderr.write(ERASE_LINE)),
  };
}
