import { readFileSync } from "node:fs";
import { afterEach, beforeEach, vi } from "vitest";
import { pathOf } from "../../models/catalog.js";
import { locateModel } from "../../models/locate.js";
import { type Fetchable, prepareModel } from "../../models/resolve.js";
import { generatedModel } from "../support/generated-models.js";
import { startMockHub } from "../support/mock-hub.js";
import { scratchDir } from "../support/scratch.js";

export let hub: Awaited<ReturnType<typeof startMockHub>>;

/** Gives each test a hub, a cache and a state folder of its own. */
export function useOwnHub() {
  beforeEach(async () => {
    hub = await startMockHub();
    for (const name of Object.keys(process.env)) {
      if (/^(HF_|HUGGING_?FACE_|TRANSFORMERS_)|_PROXY$/i.test(name)) vi.stubEnv(name, undefined);
    }
    vi.stubEnv("HF_ENDPOINT", hub.url).stubEnv("HF_HOME", scratchDir()).stubEnv("TITAN_HOME", scratchDir());
  });
  afterEach(async () => {
    vi.unstubAllEnvs();
    await hub.close();
  });
}

/** What `titan pull` does, in this process. Returns the GGUF's path. */
export async function pull(name, options = {}) {
  return pathOf(await prepareModel((await locateModel(name)) as Fetchable, options));
}

export const ggufBytes = async (options = {}) => readFileSync(await generatedModel("olmoe", { layers: 1, ...options }));

export const holds = (path, bytes) => readFileSync(path).equals(bytes);

/** Sends the start of a download, and then nothing. */
export const stallAfter = (length) => (response, bytes) => void response.write(bytes.subarray(0, length));
