import { resolve } from "node:path";
import { TitanError, toTitanError } from "../../../core/errors.js";
import { expandHome } from "../../../core/paths.js";
import { sum } from "../../../core/statistics.js";
import { MiB } from "../../../core/units.js";
import { isDraftHead } from "../../../models/draft-heads.js";
import { numberAt } from "../../../models/gguf/metadata.js";
import { type GgufHeader, readHeader } from "../../../models/gguf/reader.js";
import { fileSource } from "../../../models/gguf/source.js";
import { partCount, partPaths } from "../../../models/gguf/split.js";
import type { ModelLayout } from "../../../models/layout.js";
import { addon } from "../../../native/addon.js";
import type { ContextOptions, ModelOptions, Probe } from "../../../native/engine.js";
import type { LoadOptions } from "../options.js";

/** Models of one family pad their vocabularies to different sizes. */
const MAX_PADDING_TOKENS = 256;
/** A draft model reads a prompt in steps of this size, which holds two tokens of every sequence. */
const DRAFT_CHUNK = 256;
/** By a head's architecture; any other is MTP. native/engine/model/draft-head.cpp agrees on the first two. */
const MAX_GUESSES: Record<string, number> = { eagle3: 3, dflash: 7 };
const MAX_MTP_GUESSES = 5;
export const MTP_HEAD = { kind: "mtp", maxGuesses: MAX_MTP_GUESSES, reads: { keepsRows: true } } as const;
/** For heads that llama.cpp can size only once the model is loaded. */
const HEAD_ACTIVATION_BYTES = 128 * MiB;
const HINT = "Choose a head made for this model or a small GGUF of the same family, or use --speculate ngram.";

/** A draft model that fits its target. It stays whole on the coordinator. */
export interface DraftFile {
  kind: "model";
  model: ModelOptions;
  context: ContextOptions;
  /** Its weights, KV cache and activations. */
  bytes: number;
}

/** An MTP, EAGLE3 or DFlash head. It reads the model's hidden rows, so it lives in the coordinator's engine. */
export interface DraftHead {
  kind: "mtp";
  /** Absent if it is in the model's own file. */
  model?: ModelOptions;
  maxGuesses: number;
  reads: Pick<ContextOptions, "keepsRows" | "keptInputs">;
  bytes: number;
}

/** An EAGLE3 or DFlash head, which names the blocks whose input it reads. */
function innerHead(
  { metadata, tensors }: GgufHeader,
  layout: ModelLayout,
  { contextTokens }: ContextOptions,
): Omit<DraftHead, "model"> {
  const architecture = String(metadata["general.architecture"]?.value);
  const get = (key: string): number => numberAt(metadata, `${architecture}.${key}`) ?? 0;
  const blocks = Array.from(metadata[`${architecture}.target_layers`]?.value as number[], Number);
  const width = get("target_hidden_size") || get("embedding_length");
  if (width !== layout.width || blocks.some((block) => block > layout.blockCount)) {
    throw new TitanError("invalid_input", "it is the head of a model of another size");
  }
  const keepsRows = architecture === "eagle3" && blocks.includes(layout.blockCount);
  const keptInputs = [...new Set(blocks)].filter((block) => !keepsRows || block < layout.blockCount);
  const headLength = get("attention.key_length") || get("embedding_length") / get("attention.head_count");
  const kvBytes = contextTokens * get("block_count") * get("attention.head_count_kv") * headLength * 4;
  return {
    kind: "mtp",
    maxGuesses: Math.min(MAX_GUESSES[architecture] ?? 0, (get("block_size") || Infinity) - 1),
    reads: { keepsRows, keptInputs },
    bytes: sum(tensors.map(({ bytes }) => bytes)) + kvBytes + HEAD_ACTIVATION_BYTES,
  };
}

function vocabularyFault(draft: Probe, target: Probe): string | undefined {
  const [own, wanted] = [draft.vocabularySize(), target.vocabularySize()];
  if (Math.abs(own - wanted) > MAX_PADDING_TOKENS) return `it has ${own} tokens, and the model has ${wanted}`;
  for (let token = 0; token < Math.min(own, wanted); token++) {
    const [a, b] = [draft.piece(token, true), target.piece(token, true)];
    if (!a.equals(b)) return `its token ${token} is ${JSON.stringify(`${a}`)}, not ${JSON.stringify(`${b}`)}`;
  }
  return undefined;
}

/** Reads no weights. Refuses a model that cannot draft for `target`. */
export async function inspectDraftFile(
  file: string,
  layout: ModelLayout,
  target: Probe,
  { backend = "auto" }: LoadOptions,
  targetContext: ContextOptions,
): Promise<DraftFile | DraftHead> {
  const { sequences } = targetContext;
  const context = { ...targetContext, chunkTokens: Math.max(DRAFT_CHUNK, 2 * sequences), maxOutputs: sequences };
  const path = resolve(expandHome(file));
  let probe: Probe | undefined;
  try {
    const header = await readHeader(await fileSource(path));
    const paths = partCount(header.metadata) > 1 ? partPaths(path) : [path];
    const architecture = String(header.metadata["general.architecture"]?.value);
    if (architecture === "gemma4-assistant") {
      throw new TitanError("unsupported", `${path} is a head that shares the model's KV cache, and those do not run`);
    }
    const isInner = architecture in MAX_GUESSES;
    const draftLayers = !isInner && isDraftHead(header);
    const model = { paths, backend, stock: false, repack: true, shardedLayers: [], draftLayers };
    probe = await addon().loadProbe(model);
    const fault = vocabularyFault(probe, target);
    if (fault) throw new TitanError("invalid_input", `${path} has another vocabulary: ${fault}`);
    if (isInner) {
      const head = innerHead(header, layout, targetContext);
      await target.predictMemory({ ...context, ...head.reads });
      return { ...head, model };
    }
    if (!draftLayers && !probe.rollsBack())
      throw new TitanError("unsupported", `${path} is recurrent, so it cannot take a guess back`);
    const { denseBytes, kvBytes, activationBytes } = await probe.predictMemory(context);
    const bytes = denseBytes + kvBytes + activationBytes;
    if (!draftLayers) return { kind: "model", model, context, bytes };
    if (
      architecture !== layout.architecture ||
      numberAt(header.metadata, `${architecture}.embedding_length`) !== layout.width
    ) {
      throw new TitanError("invalid_input", `${path} is the head of another model`);
    }
    return { ...MTP_HEAD, model, bytes };
  } catch (thrown) {
    const { code, message } = toTitanError(thrown);
    throw new TitanError(code, `the draft model: ${message}`, { hint: HINT });
  } finally {
    probe?.dispose();
  }
}
