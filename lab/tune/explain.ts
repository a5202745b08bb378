import { sum } from "../../core/statistics.js";
import { formatBytes, formatDuration } from "../../core/units.js";
import { formatNumber, formatPercent } from "../common/document.js";
import type { FreshRecord, GoalResult } from "./result.js";

type Facts = Omit<GoalResult, "explanation">;

function coverage({ candidates, trials, pruned, untried }: Facts): string {
  const passed = trials.filter(({ shortfalls }) => shortfalls.length === 0).length;
  const left =
    untried > 0
      ? ` The time ran out with ${untried} left, as no further trial would fit: the same command goes on from there.`
      : "";
  const counts = `${sum(pruned.map(({ count }) => count))} were ruled out without a run, ${trials.length} were run`;
  return `Of ${candidates} candidates, ${counts}, and ${passed} met the floor.${left}`;
}

function freshRun({ speed, quality }: FreshRecord, baseline: FreshRecord | null): string {
  if (!speed || !quality) return "";
  const other = baseline?.speed;
  const versus = (name: "throughput_tps" | "latency_ms" | "memory_bytes", format: (value: number) => string): string =>
    `${format(speed[name])}${other ? ` against ${format(other[name])}` : ""}`;
  const rate = versus("throughput_tps", (value) => `${formatNumber(value)} tok/s`);
  const costs = `a request took ${versus("latency_ms", formatDuration)}, and the memory was ${versus("memory_bytes", formatBytes)}`;
  const price = `Its mean KL is ${formatNumber(quality.kl_mean)}, with ${formatPercent(quality.top1_agreement)} top-1 agreement.`;
  return `In a fresh run${other ? " beside the defaults" : ""} it made ${rate}, ${costs}. ${price}`;
}

/** `floor` is the floor in words. */
export function explain(facts: Facts, floor: string): string {
  const { pick, baseline, overturned, nearest, preset, deployable, trials } = facts;
  if (!pick) {
    const near = nearest ? `The nearest candidate is ${nearest.name}: ${nearest.reason}. ` : "";
    return `No candidate meets the floor (${floor}). ${near}${coverage(facts)}`;
  }
  const front = trials.filter(({ pareto }) => pareto).length;
  const isBaseline = pick.name === baseline?.name;
  const sentences = [
    overturned
      ? `The pick is the defaults: ${overturned.name} led the sweep, but ${overturned.shortfalls[0] ? `in the fresh run ${overturned.shortfalls[0]}` : "did not beat them in the fresh run"}.`
      : `The pick is ${pick.name}: the best for the ${preset} preset in a Pareto set of ${front}.`,
    freshRun(pick, isBaseline ? null : baseline),
    !deployable && `It is not deployable, since in the fresh run ${pick.shortfalls[0]}.`,
    !baseline && "The defaults cannot run this stage.",
    !isBaseline && baseline?.shortfalls[0] && `The defaults miss the floor: ${baseline.shortfalls[0]}.`,
    coverage(facts),
  ];
  return sentences.filter(Boolean).join(" ");
}
