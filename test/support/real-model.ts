import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { cliScript } from "../../core/paths.js";
import { cacheDir } from "./scratch.js";

export const REAL_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct";

/** Long enough for 2.7 GB at 2 MB/s. */
const DEADLINE_MS = 25 * 60_000;

/**
 * The path of a real model as a GGUF, pulled and imported once for all runs and processes.
 * Without the hub it is undefined, so that tests can skip; in CI that is a failure.
 */
export async function realModel(type = "q8_0", repo = REAL_MODEL): Promise<string | undefined> {
  // A child process, since the state folder comes from the environment and this one's is the test file's own.
  const pulled = (offline: boolean) =>
    promisify(execFile)(process.execPath, [cliScript, "pull", `${repo}:${type}`], {
      env: { ...process.env, TITAN_HOME: cacheDir("real-model"), ...(offline && { HF_HUB_OFFLINE: "1" }) },
      timeout: DEADLINE_MS,
    });
  try {
    return (await pulled(true).catch(() => pulled(false))).stdout.trim();
  } catch (error) {
    if (process.env.CI || !/model hub|HF_HUB_OFFLINE/.test(error.stderr)) throw error;
    console.warn(`Skipping the tests that need ${repo}: ${error.stderr.trim().split("\n").at(-2)}`);
    return undefined;
  }
}
