import { sum } from "../../core/statistics.js";
import { NO_EXPERT } from "../../native/routing.js";
import { familiesOf, type Trace, tokenCount } from "./trace.js";

/** docs/traces.md defines them. All run from 0 to 1, and are null where the trace is too short to say. */
export interface RoutingStats {
  skew: number | null;
  entropy: number | null;
  unused: number | null;
  reuse: number | null;
  drift: number | null;
}

export interface TraceStats extends RoutingStats {
  version: 1;
  shape: { L: number; E: number; K: number };
  prompts: number;
  tokens: number;
  layers: ({ layer: number } & RoutingStats)[];
  families: ({ family: string; tokens: number } & RoutingStats)[];
}

/** Half the sum of the differences between two sets of counts, each taken as shares. */
function distance(first: number[], second: number[]): number {
  const [a, b] = [sum(first), sum(second)];
  return sum(first.map((count, expert) => Math.abs(count / a - (second[expert] ?? 0) / b))) / 2;
}

function layerStats({ prompts, layers, experts, k }: Trace, layer: number): RoutingStats {
  const zeros = (): number[] => new Array<number>(experts).fill(0);
  const uses = zeros();
  let [reused, followed, drifted, compared] = [0, 0, 0, 0];
  for (const { topk, flags } of prompts) {
    const halves = [zeros(), zeros()] as const;
    const lastUse = zeros().fill(-2);
    for (let token = 0; token < flags.length; token++) {
      const first = (token * layers + layer) * k;
      if (topk[first] === NO_EXPERT) continue;
      const half = halves[2 * token < flags.length ? 0 : 1];
      if (token > 0 && topk[first - layers * k] !== NO_EXPERT) followed += k;
      for (let at = first; at < first + k; at++) {
        const expert = topk[at] as number;
        if (lastUse[expert] === token - 1) reused++;
        lastUse[expert] = token;
        half[expert] = (half[expert] as number) + 1;
        uses[expert] = (uses[expert] as number) + 1;
      }
    }
    if (halves.some((half) => sum(half) === 0)) continue;
    drifted += flags.length * distance(...halves);
    compared += flags.length;
  }
  const total = sum(uses);
  const ratio = (part: number, whole: number): number | null => (whole > 0 ? part / whole : null);
  const nats = sum(uses.map((count) => (count > 0 ? count * Math.log(total / count) : 0)));
  return {
    skew: ratio(sum(uses.toSorted((a, b) => b - a).slice(0, Math.ceil(experts / 4))), total),
    entropy: ratio(nats, total * Math.log(experts)),
    unused: uses.filter((count) => count === 0).length / experts,
    reuse: ratio(reused, followed),
    drift: ratio(drifted, compared),
  };
}

const byLayer = (trace: Trace): RoutingStats[] =>
  Array.from({ length: trace.layers }, (_, at) => layerStats(trace, at));

function meanOf(layers: RoutingStats[]): RoutingStats {
  const mean = (name: keyof RoutingStats): number | null => {
    const values = layers.flatMap((stats) => stats[name] ?? []);
    return values.length > 0 ? sum(values) / values.length : null;
  };
  return {
    skew: mean("skew"),
    entropy: mean("entropy"),
    unused: mean("unused"),
    reuse: mean("reuse"),
    drift: mean("drift"),
  };
}

export function traceStats(trace: Trace): TraceStats {
  const layers = byLayer(trace);
  return {
    version: 1,
    shape: { L: trace.layers, E: trace.experts, K: trace.k },
    prompts: trace.prompts.length,
    tokens: tokenCount(trace),
    ...meanOf(layers),
    layers: layers.map((stats, layer) => ({ layer, ...stats })),
    families: familiesOf(trace).map((family) => {
      const own = { ...trace, prompts: trace.prompts.filter((prompt) => prompt.family === family) };
      return { family, tokens: tokenCount(own), ...meanOf(byLayer(own)) };
    }),
  };
}
