import { existsSync } from "node:fs";
import { TitanError } from "../../core/errors.js";
import { nearest } from "../../core/nearest.js";
import {
  type FittedKind,
  type FittedPredictor,
  isFittedKind,
  MAX_DEPTH,
  readPredictorFile,
  toSpec,
} from "../../models/routing/predictor-file.js";
import { badTrace } from "../../models/routing/shape.js";
import { addon } from "../../native/addon.js";
import type { PredictorSpec } from "../../native/routing.js";
import { select } from "./select.js";
import { type Trace, toNative, type Wanted } from "./trace.js";

export const REPLAYED_KINDS = [
  "none",
  "previous-token",
  "previous-rank",
  "transition",
  "probe",
  "lookahead",
  "oracle",
] as const;

/** A table grows with the square of this. */
const MAX_FITTED_EXPERTS = 1024;

export type NamedPredictor = { kind: (typeof REPLAYED_KINDS)[number]; depth: number };
export type PredictorChoice = NamedPredictor | { file: string };

/** Lets `Previous_Token` stand for `previous-token`. */
export const plainName = (text: string): string =>
  text
    .trim()
    .toLowerCase()
    .replace(/[\s_]+/g, "-");

export const looksLikeFile = (text: string): boolean => /[./]/.test(text) || existsSync(text);

/** Reads a kind, a kind with a depth such as `transition:2`, or the path of a fitted predictor. */
export function parsePredictor(text: string): PredictorChoice {
  const [, name = "", depth = "1"] = /^(.*?)(?::(\d+))?$/s.exec(plainName(text)) ?? [];
  const kind = REPLAYED_KINDS.find((known) => known === name);
  if (!kind && looksLikeFile(text)) return { file: text };
  const deepest = isFittedKind(kind) || kind === "oracle" ? MAX_DEPTH : 1;
  if (kind && Number(depth) >= 1 && Number(depth) <= deepest) return { kind, depth: Number(depth) };
  const choices = `Choose from ${REPLAYED_KINDS.join(", ")}, or name a file from \`titan trace fit\`.`;
  throw new TitanError("invalid_input", `there is no predictor "${text}"`, {
    hint: kind
      ? `Only transition, probe and oracle take a depth, from 1 to ${MAX_DEPTH}.`
      : `Did you mean "${nearest(name, REPLAYED_KINDS)}"? ${choices}`,
  });
}

export function predictorName(choice: PredictorChoice): string {
  if ("file" in choice) return choice.file;
  return choice.depth === 1 ? choice.kind : `${choice.kind}:${choice.depth}`;
}

const arrayFor = (kind: string): keyof Wanted | undefined =>
  kind === "lookahead" ? "guesses" : kind === "probe" || kind === "previous-rank" ? "probs" : undefined;

/** The arrays that these predictors may read. */
export function wantedBy(choices: PredictorChoice[]): Wanted {
  const arrays = choices.map((choice) => ("file" in choice ? "probs" : arrayFor(choice.kind)));
  return { probs: arrays.includes("probs"), guesses: arrays.includes("guesses") };
}

/** The first prompt that lacks what this kind of predictor reads. */
export function lackingPrompt({ prompts }: Trace, kind: string): string | undefined {
  const array = arrayFor(kind);
  return array && prompts.find((prompt) => !prompt[array]?.length)?.name;
}

function checkArrays(trace: Trace, kind: string): void {
  const name = lackingPrompt(trace, kind);
  if (name === undefined) return;
  const needs = kind === "lookahead" ? "the guesses recorded in its array lookahead" : "the router's probs";
  const hint = "Choose previous-token, transition or oracle, or make the trace with `titan trace collect`.";
  throw badTrace(trace.source, `the predictor ${kind} needs ${needs}, and prompt ${name} has none`, hint);
}

/** Trains on the fit split alone. */
export async function fitPredictor(trace: Trace, kind: FittedKind, depth: number): Promise<FittedPredictor> {
  const { layers, experts, k } = trace;
  if (depth >= layers || experts > MAX_FITTED_EXPERTS) {
    const limits = `more than ${depth} layers and at most ${MAX_FITTED_EXPERTS} experts in each`;
    throw badTrace(trace.source, `${predictorName({ kind, depth })} needs ${limits}`, "Choose another predictor.");
  }
  const examples = select(trace, { split: "fit" });
  checkArrays(examples, kind);
  const weights = await addon().fitTables(toNative(examples), kind, depth);
  return { kind, depth, shape: { layers, experts, k }, weights };
}

/** Loads or fits a predictor for replaying `replayed`, which is a part of `whole`. */
export async function resolvePredictor(choice: PredictorChoice, whole: Trace, replayed: Trace): Promise<PredictorSpec> {
  let spec: PredictorSpec;
  if ("file" in choice) spec = toSpec(await readPredictorFile(choice.file, whole.source, whole));
  else spec = isFittedKind(choice.kind) ? toSpec(await fitPredictor(whole, choice.kind, choice.depth)) : choice;
  checkArrays(replayed, spec.kind);
  return spec;
}
