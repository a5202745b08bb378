import { z } from "zod";
import { TitanError } from "../../core/errors.js";
import { nearest } from "../../core/nearest.js";
import { parseSize } from "../../core/units.js";
import { loadYamlFile } from "../../core/yaml-file.js";
import {
  checked,
  choice,
  FaultAt,
  foldKey,
  integer,
  isMapping,
  mapping,
  parsed,
  text,
} from "../../core/yaml-schema.js";
import { besideFile, RUN_KEYS, type RunChoices } from "../bench/bench-file.js";
import { METRIC_NAMES, type Metric } from "../bench/results/metrics.js";
import { armsSchema, type EngineSettings, type Settings } from "../bench/settings.js";
import { loadWorkload } from "../common/workload.js";
import { MAX_OUTPUT_TOKENS, oneOrMore } from "../common/workload-schema.js";

/** The arm that the command's flags describe, unless the file gives it settings. */
export const DEFAULT_ARM = "titan";
export const BASELINE = "baseline";
const MAX_GATES = 200;

/** Reads `0.95` or `95%`. A unit that the key implies may follow, as in `200 ms`. */
function parseNumber(written: string): number {
  const [, digits, unit] = /^(\d*\.?\d+(?:e[-+]?\d+)?)\s*(%|x|ms|tok\/s)?$/i.exec(written) ?? [];
  if (Number.isFinite(Number(digits))) return Number(digits) / (unit === "%" ? 100 : 1);
  throw new TitanError("invalid_input", `"${written}" is not a number`, { hint: "Write one such as 0.95 or 95%." });
}

function parseFraction(written: string): number {
  const fraction = parseNumber(written);
  if (fraction <= 1) return fraction;
  throw new TitanError("invalid_input", `"${written}" is over 100%`, { hint: "Write a share such as 0.25 or 25%." });
}

const parseBytes = (written: string): number => (written === "0" ? 0 : parseSize(written));

/** Reads `100 MB/s` or `900 Mbit/s`, as bytes a second. */
function parseBandwidth(written: string): number {
  const [, inBits] = /^(.*[kmg])(?:bit\/s|bps|bit)$/i.exec(written) ?? /^(.*[kKMG])b\/s$/.exec(written) ?? [];
  return inBits ? parseSize(inBits) / 8 : parseSize(written.replace(/\/s$/i, ""));
}

const number = parsed(parseNumber).optional();
const fraction = parsed(parseFraction).optional();
const size = parsed(parseBytes).optional();

/** The built-in gates, in the suite's order, with what each may be told. */
const CHECK_KEYS = {
  numerical: {
    max_difference: number,
    max_kl: number,
    cache: oneOrMore(parsed(parseFraction)).optional(),
    nodes: oneOrMore(integer(1, 1000)).optional(),
  },
  fast: { max_kl: number },
  greedy: {},
  memory: { allowance: size },
  cache: { hit_rate: fraction, bytes_per_token: size, tolerance: fraction },
  prefetch: { tolerance: fraction },
  link: { round_trip_ms: number, bandwidth: parsed(parseBandwidth).optional(), tolerance: fraction },
  scaling: { decode: number, prefill: number, tolerance: fraction },
  failover: {},
};

export type Check = keyof typeof CHECK_KEYS;
export const CHECKS = Object.keys(CHECK_KEYS) as Check[];
export type Limits<Which extends Check> = z.output<z.ZodObject<(typeof CHECK_KEYS)[Which]>>;
export type BuiltInGate = { [Which in Check]: { check: Which; name: string } & Limits<Which> }[Check];

export interface MetricGate {
  check: "metric";
  name: string;
  metric: Metric;
  arm: string;
  /** Another arm, or the baseline. The limits are then ratios. */
  relativeTo?: string | undefined;
  min?: number | undefined;
  max?: number | undefined;
}

export type Gate = BuiltInGate | MetricGate;

export interface GateFile extends RunChoices {
  length?: number | undefined;
  baseline?: string | undefined;
  arms?: Record<string, Settings> | undefined;
  /** Without them, the built-in suite. */
  gates?: Gate[] | undefined;
}

const metricKeys = mapping({
  name: text.optional(),
  metric: choice(METRIC_NAMES),
  arm: text.optional(),
  relative_to: text.optional(),
  min: text.optional(),
  max: text.optional(),
});

const metricGate = checked(metricKeys, ({ name, metric, arm = DEFAULT_ARM, relative_to, ...limits }): MetricGate => {
  const parse = relative_to
    ? parseNumber
    : metric.includes("bytes")
      ? parseBytes
      : metric === "hit_rate"
        ? parseFraction
        : parseNumber;
  const [min, max] = (["min", "max"] as const).map((key) => {
    const written = limits[key];
    return written === undefined ? undefined : FaultAt.around([key], () => parse(written));
  });
  if (min === undefined && max === undefined) throw new FaultAt([], "the gate has no limit", "Give it min or max.");
  if ((min ?? 0) > (max ?? Infinity)) throw new FaultAt(["min"], "min is above max", "Swap them.");
  const relativeTo = relative_to && foldKey(relative_to) === BASELINE ? BASELINE : relative_to;
  return { check: "metric", name: name ?? `${metric} of ${arm}`, metric, arm, relativeTo, min, max };
});

function builtInGate(check: Check): z.ZodType<Gate> {
  const keys = mapping({ check: text, name: text.optional(), ...CHECK_KEYS[check] });
  return keys.transform((gate) => ({ ...gate, check, name: gate.name ?? check }) as Gate);
}

/** A gate is the name of a built-in one, a mapping with `check`, or a mapping with `metric`. */
const gate = z.unknown().transform((value, context): Gate => {
  const written = isMapping(value) ? value : { check: value };
  const named = Object.entries(written).find(([key]) => foldKey(key) === "check")?.[1];
  const { data: check } = choice(CHECKS).safeParse(named);
  const schema = check ? builtInGate(check) : named === undefined ? metricGate : z.object({ check: choice(CHECKS) });
  const { data, error } = schema.safeParse(check || named === undefined ? written : { check: named }, {
    reportInput: true,
  });
  for (const issue of error?.issues ?? []) context.issues.push(issue as never);
  return data as Gate;
});

function checkArmsExist(gates: Gate[], arms: string[]): void {
  for (const [at, declared] of gates.entries()) {
    if (declared.check !== "metric") continue;
    for (const [key, name] of [
      ["arm", declared.arm],
      ["relative_to", declared.relativeTo],
    ] as const) {
      if (name === undefined || arms.includes(name) || (key === "relative_to" && name === BASELINE)) continue;
      throw new FaultAt(
        ["gates", at, key],
        `there is no arm "${name}"`,
        `Did you mean "${nearest(name, arms)}"? Declare it under arms.`,
      );
    }
  }
}

export async function loadGateFile(path: string, engine: EngineSettings): Promise<GateFile> {
  const keys = mapping({
    ...RUN_KEYS,
    length: integer(2, MAX_OUTPUT_TOKENS).optional(),
    baseline: text.optional(),
    arms: armsSchema(engine).optional(),
    gates: z.array(gate).min(1, "the list is empty").max(MAX_GATES, `over ${MAX_GATES} gates`).optional(),
  });
  const schema = checked(keys, (file) => {
    checkArmsExist(file.gates ?? [], [DEFAULT_ARM, ...Object.keys(file.arms ?? {})]);
    return file;
  });
  const { workload, baseline, ...file } = await loadYamlFile(path, { what: "gate file", version: 1, schema });
  return {
    ...file,
    baseline: baseline && besideFile(path, baseline),
    workload: workload ? await loadWorkload(besideFile(path, workload)) : undefined,
  };
}
