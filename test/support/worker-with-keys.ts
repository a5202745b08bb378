import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { connectLocalWorker } from "../../coordinator/cluster/connect.js";
import { LocalWorker } from "../../coordinator/cluster/local-workers.js";
import { issueWorkerKeys } from "../../deploy/keys.js";
import { scratchDir } from "./scratch.js";

/** A local worker whose key file has these changes. `{peer: undefined}` gives it the keys of release 0.1.0. */
export async function workerWithKeys(number, change) {
  const keys = scratchDir();
  const issued = JSON.parse((await issueWorkerKeys(`${number}`))["worker.json"]);
  writeFileSync(join(keys, "worker.json"), JSON.stringify({ ...issued, ...change }));
  const local = new LocalWorker(number, { backend: "cpu", env: { TITAN_KEYS: keys } });
  await local.start();
  return connectLocalWorker(local);
}
