import { totalmem } from "node:os";
import { TitanError } from "../../../core/errors.js";
import { log } from "../../../core/log.js";
import { draftHeadBeside } from "../../../models/draft-heads.js";
import type { ModelLayout } from "../../../models/layout.js";
import type { ContextOptions, Probe } from "../../../native/engine.js";
import { withProbe } from "../model-file.js";
import type { LoadOptions } from "../options.js";
import { MAX_DRAFTED } from "./depth.js";
import { type DraftFile, type DraftHead, inspectDraftFile, MTP_HEAD } from "./draft-file.js";

/** A recurrent state is kept once more for each token that it may take back, within this share of the memory. */
const SNAPSHOT_MEMORY_SHARE = 1 / 16;
const MAX_SNAPSHOTS = 7;

export interface SpeculationPlan {
  /** A head guesses beside n-grams, and a draft model alone. */
  draft: DraftHead | DraftFile | undefined;
  /** The most guesses for one answer in a step. */
  maxDepth: number;
  /** Whether a sequence can go back by several steps. A window or a recurrent state may lack what it then needs. */
  overlaps: boolean;
  /** How many guesses a recurrent state can take back by itself. If it `redoes` a step instead, none. */
  snapshots: number;
  redoes: boolean;
}

/** What the engines' contexts need beyond `context`. */
export function withDrafts(context: ContextOptions, plan: SpeculationPlan | undefined): ContextOptions {
  if (!plan) return context;
  const { chunkTokens, maxOutputs, sequences, checkpoints = 0 } = context;
  return {
    ...context,
    ...(plan.draft?.kind === "mtp" && plan.draft.reads),
    maxOutputs: Math.max(maxOutputs, Math.min(sequences + MAX_DRAFTED, chunkTokens)),
    snapshots: plan.snapshots,
    checkpoints: checkpoints + (plan.redoes ? sequences : 0),
  };
}

/** 0 where llama.cpp keeps none for this architecture. */
async function affordableSnapshots(probe: Probe, { sequences, cacheType }: ContextOptions): Promise<number> {
  const small = { contextTokens: 256, cacheType, chunkTokens: 64, maxOutputs: sequences, sequences, threads: 1 };
  const without = await probe.predictMemory(small);
  const eachBytes = (await probe.predictMemory({ ...small, snapshots: 1 })).kvBytes - without.kvBytes;
  if (eachBytes <= 0) return 0;
  return Math.max(1, Math.min(MAX_SNAPSHOTS, Math.floor((totalmem() * SNAPSHOT_MEMORY_SHARE) / eachBytes)));
}

/** Undefined if the model has no MTP layer that llama.cpp can run. */
async function ownHead(
  layout: ModelLayout,
  options: LoadOptions,
  probe: Probe,
  context: ContextOptions,
): Promise<DraftHead | undefined> {
  if (!layout.draftBytes) return undefined;
  const predict = (head: Probe): ReturnType<Probe["predictMemory"]> => head.predictMemory(context);
  const use = await withProbe(layout, options, predict, { draftLayers: true }).catch(() => undefined);
  const weightBytes = use ? use.denseBytes - (await probe.predictMemory(context)).denseBytes : 0;
  if (!use || weightBytes <= 0) return undefined;
  const bytes = weightBytes + use.kvBytes + use.activationBytes;
  return { ...MTP_HEAD, bytes };
}

/** The model's own, or else one that lies beside it. Under `auto`, one that does not fit the model is passed over. */
async function findHead(
  layout: ModelLayout,
  options: LoadOptions,
  probe: Probe,
  context: ContextOptions,
): Promise<SpeculationPlan["draft"]> {
  const own = await ownHead(layout, options, probe, context);
  const file = own ? undefined : await draftHeadBeside(layout.files[0]?.path ?? "");
  if (!file) return own;
  const found = await inspectDraftFile(file, layout, probe, options, context).catch((error: TitanError) => {
    if (options.speculate !== "auto") throw error;
    log.warn(`${error.message}; going on without it`);
    return undefined;
  });
  return found?.kind === "mtp" ? found : undefined;
}

function obstacle({ wire, recordedGuesses }: LoadOptions): string | undefined {
  if (wire === "exact") return "--wire exact promises the bits of one token a step";
  return recordedGuesses ? "a trace must hold only the tokens of the answer" : undefined;
}

/** Undefined where decoding is to be plain. */
export async function planSpeculation(
  layout: ModelLayout,
  options: LoadOptions,
  probe: Probe,
  context: ContextOptions,
): Promise<SpeculationPlan | undefined> {
  const { speculate = "off", stock } = options;
  if (speculate === "off" || (speculate === "auto" && stock)) return undefined;
  const reason = obstacle(options);
  if (reason) {
    if (speculate !== "auto") log.warn(`speculation is off: ${reason}`);
    return undefined;
  }
  let draft: SpeculationPlan["draft"];
  if (typeof speculate !== "string") draft = await inspectDraftFile(speculate.file, layout, probe, options, context);
  else if (speculate !== "ngram") draft = await findHead(layout, options, probe, context);
  if (speculate === "mtp" && !draft) {
    throw new TitanError(
      "unsupported",
      `${layout.name} has no MTP layer that llama.cpp can run, and no head beside it`,
      {
        hint: "Name a head's GGUF with --speculate FILE, if one is published, or use --speculate auto.",
      },
    );
  }
  const rollsBack = probe.rollsBack();
  const snapshots = rollsBack ? 0 : await affordableSnapshots(probe, context);
  const overlaps = rollsBack && probe.windowTokens() === 0;
  return { draft, maxDepth: snapshots || MAX_DRAFTED, overlaps, snapshots, redoes: !rollsBack && snapshots === 0 };
}
