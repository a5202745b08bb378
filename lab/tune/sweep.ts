import { TitanError } from "../../core/errors.js";
import { type Candidate, canonical, keyOf, type Settings, without } from "./settings.js";

/** Each is planned or at least looked at, which takes seconds at this number. */
const MAX_CANDIDATES = 200_000;

/** The flag that each plain knob sets. */
const FLAGS = {
  placement: "placement",
  memory: "memory",
  threads: "threads",
  batch: "batch",
  context: "ctx",
  wire: "wire",
  prefetch: "prefetch-width",
  bias: "route-bias",
} as const;

export type Knob = "variant" | "nodes" | keyof typeof FLAGS;
export const KNOBS = ["variant", "nodes", ...Object.keys(FLAGS)] as Knob[];

/** The values to try. The baseline's own is always tried too, and a knob that is absent keeps it. */
export type Sweep = { [Name in Knob]?: string[] | undefined };

/** What the usual sweep is sized by. */
export interface Ground {
  /** The names of the cluster file's workers, or else a number of local ones. */
  workers: string[] | number;
  threads: number;
  /** The context that the requests under way can fill. */
  neededTokens: number;
}

/** Fewer workers, but never more than three such sets besides none. */
function fewerWorkers(workers: Ground["workers"]): string[] {
  const count = typeof workers === "number" ? workers : workers.length;
  const sizes = [...new Set([0, 1, count >> 1, count - 1])].filter((size) => size >= 0 && size < count);
  return sizes.map((size) =>
    size === 0 ? "none" : typeof workers === "number" ? String(size) : workers.slice(0, size).join(","),
  );
}

/** A few values of every knob that the baseline's flags leave open. */
export function usualSweep(base: Settings, { workers, threads, neededTokens }: Ground): Sweep {
  const nodes = fewerWorkers(workers);
  const tight = 2 ** Math.ceil(Math.log2(Math.max(512, 2 * neededTokens)));
  const usual: Record<keyof typeof FLAGS, string[]> = {
    placement: nodes.length > 0 ? ["layers", "striped", "stages"] : [],
    memory: "capacity" in base ? [] : ["50%", "25%"],
    threads: threads > 1 ? [String(threads >> 1)] : [],
    batch: neededTokens > 128 ? ["128"] : [],
    context: tight < 4096 || neededTokens > 4096 ? [String(tight)] : [],
    wire: ["exact"],
    prefetch: ["0"],
    bias: ["0.05", "0.2"],
  };
  const open = Object.entries(usual).filter(([knob]) => !(FLAGS[knob as keyof typeof FLAGS] in base));
  return { nodes, ...Object.fromEntries(open) };
}

function withNodes(settings: Settings, value: string): Settings {
  const rest = without(settings, "nodes", "local-workers");
  if (settings.placement === "local") return settings;
  if (/^all$/i.test(value)) return "local-workers" in settings ? settings : rest;
  if (/^(none|0)$/i.test(value)) return { ...rest, placement: "local" };
  return /^\d+$/.test(value) ? { ...rest, "local-workers": value } : { ...rest, nodes: value.replaceAll("+", ",") };
}

export function withKnob({ variant, settings }: Candidate, knob: Knob, value: string): Candidate {
  if (knob === "variant") return { variant: value, settings };
  if (knob === "placement" && /^local$/i.test(value)) return withKnob({ variant, settings }, "nodes", "none");
  if (knob === "nodes") return { variant, settings: canonical(withNodes(settings, value)) };
  const rest = without(settings, FLAGS[knob], ...(knob === "memory" ? ["capacity"] : []));
  return { variant, settings: canonical(/^default$/i.test(value) ? rest : { ...rest, [FLAGS[knob]]: value }) };
}

/** Every combination once, the baseline first. */
export function candidatesOf(baseline: Candidate, sweep: Sweep): Candidate[] {
  const count = KNOBS.reduce((product, knob) => product * (1 + (sweep[knob]?.length ?? 0)), 1);
  if (count > MAX_CANDIDATES) {
    throw new TitanError("invalid_input", `the sweep has ${count} combinations, over the limit of ${MAX_CANDIDATES}`, {
      hint: "List fewer values.",
    });
  }
  let candidates = [baseline];
  // Nodes go last, since having none overrules the placement.
  for (const knob of [...KNOBS.filter((name) => name !== "nodes"), "nodes"] as const) {
    const turned = (sweep[knob] ?? []).flatMap((value) => candidates.map((known) => withKnob(known, knob, value)));
    candidates = [...new Map([...candidates, ...turned].map((candidate) => [keyOf(candidate), candidate])).values()];
  }
  return candidates;
}
