// The process of one launch: see core/job-process.ts.

import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { LoadOptions } from "../../../coordinator/inference/options.js";
import { TitanError, toTitanError } from "../../../core/errors.js";
import { budgetBytes, formatBytes } from "../../../core/units.js";
import type { ModelLayout } from "../../../models/layout.js";
import { readLayout } from "../../../models/read-layout.js";
import { formatKeyFile, type KeyFile, keyPath } from "../../../proto/key-files.js";
import type { LaunchEvent } from "./launch.js";
import { parseLaunch } from "./parse-launch.js";
import { runLaunch } from "./run-launch.js";

function emit(event: LaunchEvent): void {
  process.stdout.write(`${JSON.stringify(event)}\n`);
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
  const slotBytes = layout.layers.reduce((sum, layer) => sum + (capacity ?? 0) * layer.bytesPerExpert, 0);
  const askedBytes = capacity === undefined ? budgetBytes(memory, layout.expertBytes, limitBytes) : slotBytes;
  if (askedBytes <= limitBytes)
    return capacity === undefined ? { ...options, memory: { kind: "bytes", bytes: askedBytes } } : options;
  throw new TitanError(
    "over_budget",
    `the leader gives experts ${formatBytes(limitBytes)}, not ${formatBytes(askedBytes)}`,
    {
      hint: "Lower the arm's memory or capacity, or raise that worker's.",
    },
  );
}

const [modelPath = "", limit] = process.argv.slice(2);
const input = createInterface(process.stdin);
// Nobody wants the results any more, and an orderly exit would wait for the engine's thread.
input.on("close", () => {
  removeKeys();
  process.kill(process.pid, "SIGKILL");
});
try {
  const launch = parseLaunch((await once(input, "line"))[0]);
  if (launch.keys) useKeys(launch.keys);
  const layout = await readLayout(modelPath);
  await runLaunch(layout, { ...launch, options: withinLimit(launch.options, layout, Number(limit)) }, emit);
} catch (thrown) {
  const { code, message, hint } = toTitanError(thrown);
  emit({ error: { code, message, hint } });
}
removeKeys();
process.stdout.write("", () => process.exit(0));
