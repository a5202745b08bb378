// The process of one job: see core/job-process.ts.
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { TitanError, toTitanError } from "../../../core/errors.js";
import { formatKeyFile, type KeyFile, keyPath } from "../../../proto/key-files.js";
import { readLayout } from "../../models/read-layout.js";
import { JOB_VERSION, type Job, type JobEvent } from "./job.js";
import { runJob } from "./run-job.js";

function emit(event: JobEvent): void {
  process.stdout.write(`${JSON.stringify(event)}\n`);
}

function useKeys(keys: KeyFile): void {
  const folder = mkdtempSync(join(tmpdir(), "titan-job-"));
  process.on("exit", () => rmSync(folder, { recursive: true, force: true }));
  process.env.TITAN_KEYS = folder;
  writeFileSync(keyPath("coordinator"), formatKeyFile(keys), { mode: 0o600 });
}

const input = createInterface(process.stdin);
// Without its parent nobody wants the results, and an orderly exit would wait for the engine's thread.
input.on("close", () => process.kill(process.pid, "SIGKILL"));
try {
  const job: Job = JSON.parse((await once(input, "line"))[0]);
  if (job.version !== JOB_VERSION) {
    throw new TitanError("incompatible", `the leader runs jobs of version ${JOB_VERSION}, not ${job.version}`, {
      hint: "Run `titan up` to give it this version.",
    });
  }
  if (job.keys) useKeys(job.keys);
  await runJob(await readLayout(process.argv[2] ?? ""), job, emit);
} catch (thrown) {
  const { code, message, hint } = toTitanError(thrown);
  emit({ error: { code, message, hint } });
}
process.stdout.write("", () => process.exit(0));
