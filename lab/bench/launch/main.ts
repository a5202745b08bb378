// The process of one launch: see process.ts.
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { LoadOptions } from "../../../coordinator/inference/options.js";
import { answerCalls } from "../../../core/child.js";
import { TitanError, toTitanError } from "../../../core/errors.js";
import { sum } from "../../../core/statistics.js";
import { budgetBytes, formatBytes } from "../../../core/units.js";
import type { ModelLayout } from "../../../models/layout.js";
import { readLayout } from "../../../models/read-layout.js";
import { formatKeyFile, type KeyFile, keyPath } from "../../../proto/key-files.js";
import type { LaunchEvent } from "./launch.js";
import { parseLaunch } from "./parse-launch.js";
import { runLaunch } from "./run-launch.js";

export interface LaunchRequest {
  modelPath: string;
  /** The most that the leader gives to experts. */
  memoryLimitBytes?: number | undefined;
  /** A `Launch`, as it came over the wire. */
  json: string;
}

let keysFolder: string | undefined;

function useKeys(keys: KeyFile): void {
  keysFolder = mkdtempSync(join(tmpdir(), "titan-launch-"));
  process.env.TITAN_KEYS = keysFolder;
  writeFileSync(keyPath("coordinator"), formatKeyFile(keys), { mode: 0o600 });
}

function removeKeys(): void {
  if (keysFolder) rmSync(keysFolder, { recursive: true, force: true });
}

/** A worker that was given a limit for experts keeps to it as a leader too. */
function withinLimit(options: LoadOptions, layout: ModelLayout, limitBytes: number): LoadOptions {
  const { capacity, memory = { kind: "auto" } } = options;
  if (limitBytes >= layout.expertBytes) return options;
  const slotBytes = (capacity ?? 0) * sum(layout.layers.map((layer) => layer.bytesPerExpert));
  const askedBytes = capacity === undefined ? budgetBytes(memory, layout.expertBytes, limitBytes) : slotBytes;
  if (askedBytes > limitBytes) {
    const message = `the leader gives experts ${formatBytes(limitBytes)}, not ${formatBytes(askedBytes)}`;
    throw new TitanError("over_budget", message, {
      hint: "Lower the arm's memory or capacity, or raise that worker's.",
    });
  }
  return capacity === undefined ? { ...options, memory: { kind: "bytes", bytes: askedBytes } } : options;
}

const calls = {
  async launch(
    { modelPath, memoryLimitBytes = Infinity, json }: LaunchRequest,
    emitLine: (line: string) => void,
  ): Promise<void> {
    const emit = (event: LaunchEvent): void => emitLine(JSON.stringify(event));
    try {
      const launch = parseLaunch(json);
      if (launch.keys) useKeys(launch.keys);
      const layout = await readLayout(modelPath);
      await runLaunch(layout, { ...launch, options: withinLimit(launch.options, layout, memoryLimitBytes) }, emit);
    } catch (thrown) {
      // As an event, so that the coordinator can tell the launch's own failure from its leader's.
      const { code, message, hint } = toTitanError(thrown);
      emit({ error: { code, message, hint } });
    }
  },
};
export type LaunchCalls = typeof calls;

answerCalls(calls, removeKeys);
