import { TitanError } from "../../core/errors.js";
import type { CacheOptions, Policy } from "../../native/expert-cache.js";
import { HotSetFile } from "../../native/hot-set.js";
import { shrinkUnderPressure } from "../../native/memory-pressure.js";
import type { Share } from "../../native/share.js";
import { defaultThreads } from "../../native/threads.js";
import type { Open__Output as Open } from "../../proto/generated/titan/v1/Open.js";
import { keepMacAwake } from "./keep-awake-macos.js";
import type { ServiceContext } from "./service-context.js";
import { WorkerStage } from "./worker-stage.js";

/** A share in memory, with all that lasts as long as it does. */
export interface LoadedShare {
  share: Share | WorkerStage;
  saveHotSet(): Promise<void>;
  unload(): Promise<void>;
}

function cacheOptions({ cache }: Open, budgetBytes: number): CacheOptions {
  if (!cache) throw new TitanError("invalid_input", "the request has no cache options");
  return { ...cache, policy: cache.policy as Policy, budgetBytes };
}

async function loadExperts(context: ServiceContext, open: Open, share: Share, cache: CacheOptions): Promise<void> {
  const { backend, threads = defaultThreads() } = context.options;
  await share.load({ layers: open.layers, objectsDir: context.store.objectsDir, cache, backend, threads });
}

export async function loadShare(context: ServiceContext, open: Open, budgetBytes: number): Promise<LoadedShare> {
  const options = cacheOptions(open, budgetBytes);
  const share = open.stage ? new WorkerStage(context) : context.native.createShare();
  try {
    await (share instanceof WorkerStage
      ? share.load(context, open, options)
      : loadExperts(context, open, share, options));
  } catch (error) {
    await share.dispose();
    throw error;
  }
  const cache = share instanceof WorkerStage ? share.cache : share;
  const hotSet = new HotSetFile([open.model, open.layers[0]?.parts.map(({ type, rows }) => [type, rows])]);
  cache?.fill(open.cold ? undefined : await hotSet.read());
  const stopWatching = cache && context.options.memoryBytes === undefined ? shrinkUnderPressure(cache) : undefined;
  const letSleep = process.platform === "darwin" ? keepMacAwake() : undefined;
  const saveHotSet = async (): Promise<void> => cache && hotSet.save(cache);
  return {
    share,
    saveHotSet,
    async unload() {
      stopWatching?.();
      letSleep?.();
      await saveHotSet();
      await share.dispose();
    },
  };
}
