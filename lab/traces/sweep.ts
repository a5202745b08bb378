import { availableParallelism } from "node:os";
import type { WireMode } from "../../coordinator/placement/facts.js";
import { mapConcurrently } from "../../core/concurrently.js";
import { TitanError } from "../../core/errors.js";
import { sum } from "../../core/statistics.js";
import { formatBytes } from "../../core/units.js";
import { addon } from "../../native/addon.js";
import { POLICIES } from "../../native/expert-cache.js";
import type { PredictorSpec } from "../../native/routing.js";
import { type Figures, figuresOf, type Outcome, outcomeOf } from "./figures.js";
import type { Speeds } from "./measure-speeds.js";
import { scenarioOf } from "./scenario.js";
import { type CacheSize, layoutOfTrace, type Setup } from "./setup.js";
import { familiesOf, type Trace, tokenCount, toNative } from "./trace.js";

export const REPLAYED_POLICIES = [...POLICIES, "belady"] as const;
const MAX_SETTINGS = 10_000;

/** Every combination is replayed. */
export interface Sweep {
  setups: { size: CacheSize; setup: Setup }[];
  policies: (typeof REPLAYED_POLICIES)[number][];
  predictors: { name: string; spec: PredictorSpec }[];
  widths: (number | "auto")[];
  readers: number[];
  storages: { name: string; speedsOf(setup: Setup): Speeds[] }[];
  wire: WireMode;
  warm: boolean;
}

export interface Setting {
  /** Slots for each layer, or else null and the coordinator's memory as it was asked for. */
  capacity: number | null;
  memory: string | null;
  /** What all nodes together hold at most. */
  cache_bytes: number;
  workers: number;
  placement: string;
  policy: string;
  predictor: string;
  prefetch_width: number | "auto";
  readers: number;
  storage: string;
}

export interface SimulatedRow extends Setting, Outcome {
  families: ({ family: string } & Outcome)[];
  nodes: ({ name: string } & Pick<
    Figures,
    "accesses" | "misses" | "hit_rate" | "bytes_per_token" | "stall_ms_per_token"
  >)[];
}

/** What `simulate --json` prints. */
export interface Simulation {
  kind: "simulate";
  version: 1;
  trace: { source: string; L: number; E: number; K: number; prompts: number; tokens: number };
  warm: boolean;
  results: SimulatedRow[];
}

function describeSize(trace: Trace, { capacity, memory }: CacheSize, { placement }: Setup) {
  const { layers } = layoutOfTrace(trace);
  const wholeBytes = sum(
    layers.map((layer, at) => (placement.layers[at]?.kind === "whole" ? layer.bytesPerExpert : 0)),
  );
  const slotBytes = Math.min(capacity ?? 0, trace.experts) * sum(layers.map((layer) => layer.bytesPerExpert));
  const arenaBytes =
    capacity && placement.nodes.length === 1 ? slotBytes : sum(placement.nodes.map((node) => node.arenaBytes));
  const share = memory?.kind === "share" ? `${Number((100 * memory.share).toPrecision(6))}%` : memory?.kind;
  return {
    capacity: capacity ?? null,
    memory: memory?.kind === "bytes" ? formatBytes(memory.bytes) : (share ?? null),
    cache_bytes: trace.experts * wholeBytes + arenaBytes,
    workers: placement.nodes.filter((node, at) => at > 0 && node.arenaBytes > 0).length,
    placement: placement.kind,
  };
}

function checkCount({ setups, policies, predictors, widths, readers, storages }: Sweep): void {
  const count = [setups, policies, predictors, widths, readers, storages].reduce((all, axis) => all * axis.length, 1);
  if (count <= MAX_SETTINGS) return;
  throw new TitanError("invalid_input", `the sweep has ${count} settings, over the limit of ${MAX_SETTINGS}`, {
    hint: "Shorten the lists.",
  });
}

export async function runSweep(trace: Trace, sweep: Sweep, signal?: AbortSignal): Promise<Simulation> {
  checkCount(sweep);
  const { wire, warm } = sweep;
  const native = toNative(trace);
  const families = familiesOf(trace);
  const prefetching = sweep.predictors.flatMap((predictor) =>
    (predictor.spec.kind === "none" ? [0] : sweep.widths).map((width) => ({ predictor, width })),
  );
  const points = sweep.storages
    .flatMap((storage) => sweep.setups.map((placed) => ({ storage, ...placed })))
    .flatMap((point) => sweep.policies.map((policy) => ({ ...point, policy })))
    .flatMap((point) => prefetching.map((guessing) => ({ ...point, ...guessing })))
    .flatMap((point) => sweep.readers.map((readers) => ({ ...point, readers })));

  const results = await mapConcurrently(points, availableParallelism(), async (point): Promise<SimulatedRow> => {
    signal?.throwIfAborted();
    const { storage, size, setup, policy, predictor, width, readers } = point;
    const settings = { policy, capacity: size.capacity, predictor: predictor.spec, width, readers, wire, warm };
    const groups = await addon().replay(native, scenarioOf(trace, setup, storage.speedsOf(setup), settings));
    const tallies = groups.flatMap(({ prefill, decode }) => [prefill, decode]);
    return {
      ...describeSize(trace, size, setup),
      policy,
      predictor: predictor.name,
      prefetch_width: width,
      readers,
      storage: storage.name,
      ...outcomeOf(groups),
      families: groups.map((group, at) => ({ family: families[at] ?? "", ...outcomeOf([group]) })),
      nodes: setup.facts.map(({ name }, node) => {
        const { accesses, misses, hit_rate, bytes_per_token, stall_ms_per_token } = figuresOf(tallies, node);
        return { name, accesses, misses, hit_rate, bytes_per_token, stall_ms_per_token };
      }),
    };
  });
  const { source, layers: L, experts: E, k: K } = trace;
  const described = { source, L, E, K, prompts: trace.prompts.length, tokens: tokenCount(trace) };
  return { kind: "simulate", version: 1, trace: described, warm, results };
}
