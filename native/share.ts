import type { BackendChoice } from "./addon.js";
import type { CacheOptions, Counters, ExpertCache, LayerShape } from "./expert-cache.js";
import type { Frame, Step } from "./frames.js";

export interface ShareOptions {
  layers: (LayerShape & { steps: Step[]; hashes: string[] })[];
  objectsDir: string;
  cache: CacheOptions;
  backend: BackendChoice;
  threads: number;
}

export interface Served {
  rows: Buffer;
  busyMs: number;
  counters: Counters;
  loaded: number[];
  evicted: number[];
  wantsHints: boolean;
}

/** A worker's part of one model. It checks all that it is given, since that comes from the network. */
export interface Share extends ExpertCache {
  load(options: ShareOptions): Promise<void>;
  /** Frames run one at a time, in order. `ticket` names the call for `cancel`; `tokens` ages the use counts. */
  serve(frame: Frame, ticket: number, tokens: number): Served | Promise<Served>;
  cancel(ticket: number): void;
  /** Waits for the frames that were given to it. */
  dispose(): Promise<void>;
}
