import { TitanError } from "../../core/errors.js";
import { addon } from "../../native/addon.js";
import type { CacheOptions, Policy } from "../../native/expert-cache.js";
import { HotSetFile } from "../../native/hot-set.js";
import { shrinkUnderPressure } from "../../native/memory-pressure.js";
import type { Share } from "../../native/share.js";
import { defaultThreads } from "../../native/threads.js";
import type { Open__Output as Open } from "../../proto/generated/titan/v1/Open.js";
import type { WorkerContext } from "../context.js";
import { keepMacAwake } from "./keep-awake-macos.js";

/** A share in memory, with all that lasts as long as it does. */
export interface LoadedShare {
  share: Share;
  saveHotSet(): Promise<void>;
  unload(): Promise<void>;
}

function cacheOptions({ cache }: Open, budgetBytes: number): CacheOptions {
  if (!cache) throw new TitanError("invalid_input", "the request has no cache options");
  return { ...cache, policy: cache.policy as Policy, budgetBytes };
}

export async function loadShare(context: WorkerContext, open: Open, budgetBytes: number): Promise<LoadedShare> {
  const { backend, threads = defaultThreads(), memoryBytes } = context.options;
  const hotSet = new HotSetFile([open.model, open.layers[0]?.parts]);
  const share = addon().createShare();
  try {
    const cache = cacheOptions(open, budgetBytes);
    await share.load({ layers: open.layers, objectsDir: context.store.objectsDir, cache, backend, threads });
    share.fill(open.cold ? [] : await hotSet.read());
  } catch (error) {
    await share.dispose();
    throw error;
  }
  const stopWatching = memoryBytes === undefined ? shrinkUnderPressure(share) : undefined;
  const letSleep = process.platform === "darwin" ? keepMacAwake() : undefined;
  return {
    share,
    saveHotSet: () => hotSet.save(share),
    async unload() {
      stopWatching?.();
      letSleep?.();
      await hotSet.save(share);
      await share.dispose();
    },
  };
}
