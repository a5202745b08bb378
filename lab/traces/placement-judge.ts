import { DEFAULT_READERS } from "../../coordinator/inference/options.js";
import { minimumArenaBytes } from "../../coordinator/placement/arenas.js";
import type { Prediction } from "../../coordinator/placement/cost-model.js";
import type { Problem } from "../../coordinator/placement/facts.js";
import { type Placement, wholeBytes } from "../../coordinator/placement/placement.js";
import { sum } from "../../core/statistics.js";
import { addon } from "../../native/addon.js";
import type { Counters } from "../../native/expert-cache.js";
import type { NativeTrace, Tally } from "../../native/simulator.js";
import { figuresOf } from "./figures.js";
import { scenarioOf } from "./scenario.js";
import { computeOfRates, storageOfRate } from "./speeds.js";
import { type Trace, toNative } from "./trace.js";

/** A placement is replayed some dozens of times, so a long trace is sampled down to this many accesses. */
const MAX_ACCESSES = 600_000;
const MIN_STRETCH_TOKENS = 128;
const SIZING_STEPS = 6;
const SUFFICIENT_WITHIN = 0.01;

export interface Verdict {
  prediction: Omit<Prediction, "prefillTokensPerSec">;
  /** For each node, its time computing experts and waiting for its disk. */
  busyMs: number[];
}

/** The ends of prompts from all over the trace, with every token decoded on its own. */
function sampled(trace: Trace): Trace["prompts"] {
  const size = trace.layers * trace.k;
  const budget = Math.ceil(MAX_ACCESSES / size);
  const stride = Math.ceil((trace.prompts.length * MIN_STRETCH_TOKENS) / budget);
  const all = sum(trace.prompts.map(({ flags }) => flags.length)) <= budget;
  const prompts = trace.prompts.filter((_, at) => all || at % stride === 0);
  return prompts.map((prompt) => {
    const tokens = Math.min(prompt.flags.length, all ? budget : Math.ceil(budget / prompts.length));
    const topk = prompt.topk.subarray(prompt.topk.length - tokens * size);
    return { ...prompt, family: "", topk, flags: new Uint8Array(tokens), probs: undefined, guesses: undefined };
  });
}

/** Replays a trace on placements, with warm caches, no prefetching, and each node's own speeds. */
export class PlacementJudge {
  readonly #problem: Problem;
  readonly #trace: Trace;
  readonly #native: NativeTrace;
  readonly #signal: AbortSignal | undefined;

  constructor(problem: Problem, trace: Trace, signal?: AbortSignal) {
    this.#problem = problem;
    this.#trace = trace;
    this.#signal = signal;
    // A first pass warms the caches, and is not counted.
    const native = toNative({ ...trace, prompts: sampled(trace) });
    const counted = native.prompts.map((prompt) => ({ ...prompt, group: 1 }));
    this.#native = { ...native, groups: 2, prompts: [...native.prompts, ...counted] };
  }

  async #tally(placement: Placement): Promise<Tally> {
    this.#signal?.throwIfAborted();
    const { layout, nodes: facts, capacity, wire } = this.#problem;
    const speeds = facts.map((rates) => ({
      storage: storageOfRate("", rates.diskBytesPerSec),
      compute: computeOfRates(layout, rates),
    }));
    const cache = { policy: "decay", capacity, predictor: { kind: "none" }, width: 0, readers: DEFAULT_READERS };
    const setup = { placement, facts, hasRates: true, filled: true };
    const groups = await addon().replay(
      this.#native,
      scenarioOf(this.#trace, setup, speeds, { ...cache, wire, warm: true }),
    );
    return groups[1]?.decode as Tally;
  }

  async replay(placement: Placement): Promise<Verdict> {
    const tally = await this.#tally(placement);
    const { layers, k } = this.#trace;
    const pairs = tally.tokens * layers * k;
    const figures = figuresOf([tally]);
    const nodes = tally.nodes.map(({ expertRows, misses, diskBytes }, node) => {
      // Whole layers are the coordinator's work, and always hit.
      const rows = node > 0 ? expertRows : pairs - sum(tally.nodes.slice(1).map((other) => other.expertRows));
      return {
        workShare: rows / pairs,
        hitRate: 1 - misses / (rows || 1),
        diskBytesPerToken: diskBytes / tally.tokens,
      };
    });
    return {
      prediction: {
        decodeTokensPerSec: figures.tokens_per_sec,
        hitRate: 1 - figures.misses / pairs,
        diskBytesPerToken: figures.bytes_per_token,
        wireBytesPerToken: figures.wire_bytes_per_token,
        roundTripsPerToken: figures.round_trips_per_token,
        nodes,
      },
      busyMs: tally.nodes.map(({ computeMs, stallMs }: Counters) => computeMs + stallMs),
    };
  }

  /** For each node, the least memory for experts whose hit rate is within a point of the placement's own. */
  async sufficientBytes(placement: Placement): Promise<number[]> {
    const { layout, capacity } = this.#problem;
    const hitRates = async (arenas: number[]): Promise<number[]> => {
      const nodes = placement.nodes.map((placed, node) => ({ ...placed, arenaBytes: arenas[node] ?? 0 }));
      const tally = await this.#tally({ ...placement, nodes });
      return nodes.map((_, node) => figuresOf([tally], node).hit_rate);
    };
    let enough = placement.nodes.map(({ arenaBytes }) => arenaBytes);
    let short = enough.map((bytes) => Math.min(bytes, minimumArenaBytes(layout.layers)));
    const bars = (await hitRates(enough)).map((rate) => rate - SUFFICIENT_WITHIN);
    // Without prefetching no cache bears on another, so all are bisected at once.
    for (let step = 0; capacity === undefined && step < SIZING_STEPS; step++) {
      const middle = enough.map((bytes, node) => Math.ceil((bytes + (short[node] ?? 0)) / 2));
      const suffices = (await hitRates(middle)).map((rate, node) => rate >= (bars[node] ?? 0));
      enough = middle.map((bytes, node) => (suffices[node] ? bytes : (enough[node] ?? 0)));
      short = middle.map((bytes, node) => (suffices[node] ? (short[node] ?? 0) : bytes));
    }
    return enough.map((bytes, node) => bytes + (node === 0 ? wholeBytes(layout, placement) : 0));
  }
}
