import type { Progress } from "../core/progress.js";
import { formatBytes, formatDuration } from "../core/units.js";
import { printable } from "./output.js";

const REDRAW_MS = 100;
const PLAIN_LINE_MS = 5000;

interface Task {
  startMs: number;
  startBytes: number;
  line: string;
  done: boolean;
}

function describe({ label, doneBytes, totalBytes }: Progress, task: Task): string {
  const elapsedMs = performance.now() - task.startMs;
  const bytesPerMs = (doneBytes - task.startBytes) / elapsedMs;
  const amount = `${printable(label)}: ${formatBytes(doneBytes)} of ${formatBytes(totalBytes)}`;
  if (!(bytesPerMs > 0)) return amount;
  const time = task.done ? formatDuration(elapsedMs) : `${formatDuration((totalBytes - doneBytes) / bytesPerMs)} left`;
  return `${amount}, ${formatBytes(bytesPerMs * 1000)}/s, ${time}`;
}

/** Shows a line for each label on stderr, with rate and time left: redrawn on a terminal, now and then in a log. */
export function showProgress(): (progress: Progress) => void {
  const tasks = new Map<string, Task>();
  const live = process.stderr.isTTY;
  let drawnLines = 0;
  let drawnAtMs = performance.now();
  return (progress) => {
    const nowMs = performance.now();
    const task = tasks.get(progress.label) ?? { startMs: nowMs, startBytes: progress.doneBytes, line: "", done: false };
    tasks.set(progress.label, task);
    task.done = progress.doneBytes >= progress.totalBytes;
    task.line = describe(progress, task);
    if (task.done) tasks.delete(progress.label);
    else if (nowMs - drawnAtMs < (live ? REDRAW_MS : PLAIN_LINE_MS)) return;
    const running = [...tasks.values()].map(({ line }) => line.slice(0, (process.stderr.columns || 200) - 1));
    // Lines that have scrolled off the screen cannot be erased.
    const room = Math.max(2, (process.stderr.rows || 24) - 2);
    if (live && running.length > room) running.splice(room - 1, Infinity, `and ${running.length - room + 1} more`);
    const lines = task.done ? [task.line, ...(live ? running : [])] : running;
    const erase = drawnLines > 0 ? `\x1b[${drawnLines}A\x1b[J` : "";
    process.stderr.write(`${erase}${lines.join("\n")}\n`);
    drawnLines = live ? running.length : 0;
    drawnAtMs = nowMs;
  };
}
