import { z } from "zod";
import { TitanError } from "../../../core/errors.js";
import { nearest } from "../../../core/nearest.js";
import { loadYamlFile } from "../../../core/yaml-file.js";
import { foldKey, mapping, parsed } from "../../../core/yaml-schema.js";
import { parseTarget, type TargetType } from "./target-types.js";
import { CLASS_NAMES, type ClassName } from "./tensor-classes.js";

/** Several for each class in each of llama.cpp's 512 blocks. */
const MAX_RULES = 10_000;

/** Block numbers from 0, both ends included. */
export interface LayerRange {
  first: number;
  last: number;
}

/** In a plan, a later rule overrules an earlier one. */
export interface Rule {
  tensors: ClassName;
  layers?: LayerRange | undefined;
  type: TargetType | "keep";
}

function parseClass(text: string): ClassName {
  const fold = (name: string): string => foldKey(name).replace(/\/|s(?=$|gate|down)/g, "");
  const found = CLASS_NAMES.find((name) => fold(name) === fold(text));
  if (found) return found;
  const choices = `Choose from ${CLASS_NAMES.join(", ")}.`;
  if (/router|gate_inp/i.test(text)) {
    throw new TitanError("invalid_input", `"${text}" cannot be quantised: routers stay precise`, { hint: choices });
  }
  throw new TitanError("invalid_input", `"${text}" is not a class of tensor`, {
    hint: `Did you mean "${nearest(text, CLASS_NAMES)}"? ${choices}`,
  });
}

function parseLayers(text: string): LayerRange {
  const [, first, dash, last] = /^(\d+)\s*(?:(-|\u2013|\.\.)\s*(\d+)?)?$/.exec(text.trim()) ?? [];
  const range = { first: Number(first), last: Number(last ?? (dash ? Infinity : first)) };
  if (range.first <= range.last) return range;
  throw new TitanError("invalid_input", `"${text}" is not a range of layers`, {
    hint: "Write 3, 0-5, or 20- for all from 20 on. Layers count from 0.",
  });
}

/** Reads `CLASS=TYPE` or `CLASS:LAYERS=TYPE`. */
export function parseRule(text: string): Rule {
  const [, tensors, layers, type] = /^([^:=]+)(?::([^=]+))?=(.+)$/.exec(text) ?? [];
  if (!tensors || !type) {
    throw new TitanError("invalid_input", `"${text}" is not a rule`, {
      hint: "Write CLASS=TYPE or CLASS:LAYERS=TYPE, such as expert_down:0-3=q6_k.",
    });
  }
  return { tensors: parseClass(tensors), layers: layers ? parseLayers(layers) : undefined, type: parseTarget(type) };
}

export function formatRule({ tensors, layers, type }: Rule): string {
  if (!layers) return `${tensors}=${type}`;
  const { first, last } = layers;
  return `${tensors}:${first}${first === last ? "" : `-${last === Infinity ? "" : last}`}=${type}`;
}

const rule = mapping({
  tensors: parsed(parseClass),
  layers: parsed(parseLayers).optional(),
  type: parsed(parseTarget),
});
const schema = mapping({
  rules: z.array(rule).min(1, "the plan has no rules").max(MAX_RULES, `the limit is ${MAX_RULES} rules`),
});

export async function loadPlan(path: string): Promise<Rule[]> {
  return (await loadYamlFile(path, { what: "quantisation plan", version: 1, schema })).rules;
}
