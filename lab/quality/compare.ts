import { type SnakeCased, snakeCased } from "../../coordinator/scheduling/run-record.js";
import { log } from "../../core/log.js";
import { sum } from "../../core/statistics.js";
import { checkSameVocabulary, pathOf } from "../../models/hashes/model-identity.js";
import type { ModelLayout } from "../../models/layout.js";
import { type NodeCost, nodeCosts, timeFloorsMs, weightBytesPerToken } from "./cost.js";
import { checkHasTasks, describeFloor, type QualityFloor, shortfallsOf } from "./floor.js";
import { measureQuality, type Quality } from "./measure.js";
import { prepareReference, type Suite } from "./reference.js";
import { type Subject, withSubject } from "./subject.js";

interface ModelFigures {
  name: string;
  path: string;
  file_bytes: number;
  /** The weights that one token goes through. */
  bytes_per_token: number;
}

export interface VariantResult extends ModelFigures, Quality {
  route_bias: number;
  lossy: boolean;
  /** Measured with `decode`, and otherwise predicted. */
  disk_bytes_per_token: number;
  time_floor_ms: number;
  /** These two are null without `decode`. */
  misses_per_token: number | null;
  decode_tps: number | null;
  /** Why it misses the thresholds, the worst first. */
  shortfalls: string[];
  pick: boolean;
}

/** What `quality --json` prints. */
export interface QualityResult {
  kind: "quality";
  version: 1;
  reference: ModelFigures & { stored: boolean };
  window_tokens: number;
  decode: boolean;
  thresholds: SnakeCased<QualityFloor>;
  results: VariantResult[];
  pick: string | null;
  verdict: string;
}

function modelFigures(name: string, layout: ModelLayout): ModelFigures {
  const fileBytes = sum(layout.files.map(({ bytes }) => bytes));
  return { name, path: pathOf(layout), file_bytes: fileBytes, bytes_per_token: weightBytesPerToken(layout) };
}

/** Of those that meet the thresholds, the one with the lowest time floor. */
export function choose(
  results: readonly VariantResult[],
  floor: QualityFloor,
): { pick?: VariantResult; verdict: string } {
  const excess = (result: VariantResult): number => shortfallsOf(result, floor)[0]?.excess ?? 0;
  const best = results.toSorted(
    (a, b) =>
      excess(a) - excess(b) ||
      a.time_floor_ms - b.time_floor_ms ||
      a.disk_bytes_per_token - b.disk_bytes_per_token ||
      a.kl_mean - b.kl_mean,
  )[0] as VariantResult;
  const limits = describeFloor(floor);
  if (excess(best) === 0)
    return { pick: best, verdict: `The pick is ${best.name}: the lowest time floor with ${limits}.` };
  return { verdict: `No variant has ${limits}. The nearest is ${best.name}: ${best.shortfalls[0]}.` };
}

/** Loads one model at a time. Every refusal that needs no weights comes before the first load. */
export async function compareVariants(
  base: Subject,
  variants: readonly Subject[],
  suite: Suite,
  floor: QualityFloor,
): Promise<QualityResult> {
  checkHasTasks(floor, suite.tasks !== undefined);
  await checkSameVocabulary(
    base.layout,
    variants.map(({ layout }) => layout),
  );
  const reference = await prepareReference(base, suite);
  const costs: NodeCost[][] = [];
  const results: VariantResult[] = [];
  for (const [at, { name, layout, options }] of variants.entries()) {
    log.info(`Variant ${at + 1} of ${variants.length}: ${name}`);
    await withSubject({ name, layout, options: { ...options, measure: true } }, reference, async (model) => {
      const { quality, decoding } = await measureQuality(model, reference, name);
      const nodes = await nodeCosts(model, decoding);
      costs.push(nodes);
      results.push({
        ...modelFigures(name, layout),
        route_bias: options.routeBias ?? 0,
        lossy: Boolean(options.routeBias),
        disk_bytes_per_token: sum(nodes.map(({ diskBytes }) => diskBytes)),
        time_floor_ms: 0,
        misses_per_token: decoding?.missesPerToken ?? null,
        decode_tps: decoding?.tokensPerSec ?? null,
        shortfalls: shortfallsOf(quality, floor).map(({ reason }) => reason),
        pick: false,
        ...quality,
      });
    });
  }
  const floorsMs = timeFloorsMs(costs);
  const timed = results.map((result, at) => ({ ...result, time_floor_ms: floorsMs[at] ?? 0 }));
  const { pick, verdict } = choose(timed, floor);
  return {
    kind: "quality",
    version: 1,
    reference: { ...modelFigures(base.name, base.layout), stored: reference.stored },
    window_tokens: suite.windowTokens,
    decode: suite.decode,
    thresholds: snakeCased(floor),
    results: timed.map((result) => ({ ...result, pick: result === pick })),
    pick: pick?.name ?? null,
    verdict,
  };
}
