import { basename } from "node:path";
import { TitanError } from "../../core/errors.js";
import { sum } from "../../core/statistics.js";
import { type ModelLayout, PER_LAYER_TABLE } from "../layout.js";
import { type Block, expertLayerOf, type ModelTensor } from "./expert-layer.js";
import { damaged } from "./faults.js";
import { blockKvBytesPerToken, type Hyperparameter } from "./kv-estimate.js";
import { type Metadata, numberAt, stringAt } from "./metadata.js";

/** llama.cpp aborts the process past these. */
const MAX_BLOCKS = 512;
const MAX_EXPERTS = 1024;

function groupByBlock(tensors: readonly ModelTensor[], blockCount: number): Block[] {
  const blocks = Array.from({ length: blockCount }, () => new Map<string, ModelTensor>());
  for (const tensor of tensors) {
    const [, index, name] = /^blk\.(\d+)\.(.+)$/.exec(tensor.name) ?? [];
    if (name) blocks[Number(index)]?.set(name, tensor);
  }
  return blocks;
}

/** How many of the last blocks only predict further tokens (MTP). Plain inference neither loads nor runs them. */
function draftBlockCount(architecture: string, stated: number, blocks: readonly Block[]): number {
  // DeepSeek 4 files state the count even when they were converted without those blocks.
  return architecture === "deepseek4" && !blocks.at(-stated)?.has("nextn.eh_proj.weight") ? 0 : stated;
}

/** They guess tokens for another model, from its hidden states. */
export const DRAFT_HEADS = ["dflash", "eagle3", "gemma4-assistant"];
/** They encode, embed, denoise or speak. */
const NOT_GENERATORS =
  /bert|embed(ding2?)?$|^(t5|t5encoder|dream|llada|wavtokenizer-dec|qwen3tts|pockettts|clef|vllm-decision2)$/;

function notAModel(model: string, what: string): TitanError {
  return new TitanError("invalid_input", `${model} is ${what}, not a language model`, {
    hint: "Name the GGUF of the model that it belongs to.",
  });
}

function checkDense(model: string, architecture: string, blocks: readonly Block[]): void {
  if (blocks.some((block) => block.has("ffn_up.0.weight"))) {
    throw new TitanError("unsupported", `${model} stores each expert as a tensor of its own, an obsolete layout`, {
      hint: "Use a newer conversion of this model.",
    });
  }
  if (NOT_GENERATORS.test(architecture)) {
    throw new TitanError(
      "unsupported",
      `${architecture} models do not generate one token after another, as Titan needs`,
      {
        hint: "Use llama.cpp for this one.",
      },
    );
  }
}

const totalBytes = (tensors: readonly ModelTensor[]): number => tensors.reduce((sum, { bytes }) => sum + bytes, 0);

/** Qwen's and OLMo's own tokenizers normalise to NFC, and files made by others do not record that. */
function composesAccents(metadata: Metadata): boolean {
  const stated = metadata["tokenizer.ggml.normalizer.nfc"]?.value;
  return stated === undefined
    ? ["qwen2", "olmo"].includes(String(metadata["tokenizer.ggml.pre"]?.value))
    : stated === true;
}

export function describeModel(
  metadata: Metadata,
  tensors: readonly ModelTensor[],
  files: ModelLayout["files"],
): ModelLayout {
  const statedName = stringAt(metadata, "general.name");
  const model = files[0]?.path ?? statedName ?? "the model";
  const architecture = stringAt(metadata, "general.architecture");
  if (!architecture) throw damaged(model, "it lacks the key general.architecture");
  const kind = architecture === "clip" ? "mmproj" : stringAt(metadata, "general.type");
  if (kind === "adapter" || kind === "mmproj" || kind === "imatrix") throw notAModel(model, `an ${kind} file`);
  if (DRAFT_HEADS.includes(architecture)) throw notAModel(model, "a draft head");
  const get: Hyperparameter = (key, layer) => numberAt(metadata, `${architecture}.${key}`, layer);
  const count = (key: string, least: number, most: number): number => {
    const value = get(key) ?? 0;
    if (Number.isInteger(value) && value >= least && value <= most) return value;
    throw damaged(model, `${architecture}.${key} is ${get(key) ?? "missing"}; it must be from ${least} to ${most}`);
  };

  const stored = groupByBlock(tensors, count("block_count", 1, MAX_BLOCKS));
  const drafts = draftBlockCount(architecture, count("nextn_predict_layers", 0, stored.length), stored);
  const blocks = stored.slice(0, stored.length - drafts);
  if (drafts > 0 && blocks.every((block) => block.size === 0)) throw notAModel(model, "a draft head");
  const expertCount = count("expert_count", 0, MAX_EXPERTS);
  const layers = blocks.flatMap((block, index) => {
    const expertsUsed = get("expert_used_count", index) ?? 0;
    return expertLayerOf(model, block, { index, expertCount, expertsUsed }) ?? [];
  });
  const down = layers[0]?.parts.find((part) => part.name.endsWith("ffn_down_exps.weight"));
  if (!down) checkDense(model, architecture, blocks);

  const expertBytes = layers.reduce((sum, layer) => sum + layer.expertCount * layer.bytesPerExpert, 0);
  const unusedBytes = totalBytes(stored.slice(blocks.length).flatMap((block) => [...block.values()]));
  const named = (name: string): ModelTensor | undefined => tensors.find((tensor) => tensor.name === name);
  const output = named("output.weight") ?? named("token_embd.weight");
  // llama.cpp can leave this table in the file for every architecture but one.
  const table = architecture === "gemma3n" ? undefined : named(PER_LAYER_TABLE);
  const blockKvBytes = blockKvBytesPerToken(get, blocks);
  const [largest] = blocks.flatMap((block) => [...block.values()]).sort((a, b) => b.bytes - a.bytes);
  return {
    name: statedName || basename(model).replace(/(-\d{5}-of-\d{5})?\.gguf$/i, ""),
    architecture,
    files,
    blockCount: blocks.length,
    width: down?.rows ?? count("embedding_length", 1, 2 ** 32 - 1),
    contextLength: count("context_length", 1, 2 ** 32 - 1),
    ...(unusedBytes > 0 && { draftBytes: unusedBytes }),
    ...(table && { tableBytes: table.bytes }),
    denseBytes: totalBytes(tensors) - expertBytes - unusedBytes - (table?.bytes ?? 0),
    inputOnlyBytes: totalBytes(
      tensors.filter((tensor) => tensor.name.endsWith("token_embd.weight") && tensor !== output && tensor !== table),
    ),
    outputBytes: output?.bytes ?? 0,
    composesAccents: composesAccents(metadata),
    blockDenseBytes: blocks.map((block, index) => {
      const { expertCount = 0, bytesPerExpert = 0 } = layers.find((layer) => layer.index === index) ?? {};
      return totalBytes([...block.values()]) - expertCount * bytesPerExpert;
    }),
    ...(!down && { denseType: largest?.type ?? 0 }),
    expertBytes,
    kvBytesPerToken: sum(blockKvBytes),
    blockKvWeights: blockKvBytes,
    layers,
  };
}
