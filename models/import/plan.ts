import { TitanError } from "../../core/errors.js";
import { type Metadata, meta } from "../gguf/metadata.js";
import { ggufBytes } from "../gguf/writer.js";
import { type Checkpoint, cannotImport } from "./checkpoint.js";
import { readConfig } from "./config.js";
import { hyperparameters } from "./hyperparameters.js";
import { readTensors } from "./safetensors.js";
import { type MappedTensor, mapTensors } from "./tensor-map.js";
import { tokenizerMetadata } from "./tokenizer.js";
import { type Conversion, chooseType, DEFAULT_TYPE, fileTypeOf } from "./weight-types.js";
import { WeightIndex } from "./weights.js";

/** The version of ggml's block formats. */
const QUANTIZATION_VERSION = 2;

export interface PlannedTensor extends MappedTensor {
  type: number;
}

export interface ImportPlan {
  name: string;
  conversion: Conversion;
  /** Whether this is the conversion that the checkpoint gets when none is named. */
  isDefault: boolean;
  metadata: Metadata;
  tensors: PlannedTensor[];
  /** The size of the GGUF. */
  bytes: number;
}

function under(prefix: string, keys: Metadata): Metadata {
  return Object.fromEntries(Object.entries(keys).map(([key, value]) => [`${prefix}.${key}`, value]));
}

/** Works out the whole GGUF from the small files and the headers, so that a refusal comes before any weight is read. */
export async function planImport(checkpoint: Checkpoint, wanted?: Conversion): Promise<ImportPlan> {
  const config = await readConfig(checkpoint);
  const { title, architecture } = config.family;
  const index = new WeightIndex(checkpoint, await readTensors(checkpoint));
  const mapped = mapTensors(config, index);
  const stray = index.leftOver().find((name) => !name.endsWith(".rotary_emb.inv_freq"));
  if (stray) throw cannotImport(checkpoint, `llama.cpp's ${title} has no place for the tensor ${stray}`);

  const isMlx = mapped.some(({ runs }) => runs.some(({ weight }) => weight.affine));
  if (wanted === "mlx" && !isMlx) {
    throw new TitanError("invalid_input", `${checkpoint.label} is not quantised by MLX`, {
      hint: `Leave the type out, or choose one such as ${DEFAULT_TYPE}.`,
    });
  }
  const usual = isMlx ? "mlx" : DEFAULT_TYPE;
  const conversion = wanted ?? usual;
  const tensors = mapped.map((tensor) => ({ ...tensor, type: chooseType(tensor, conversion) }));
  const experts = tensors.find(({ name }) => name.endsWith("ffn_up_exps.weight")) as PlannedTensor;
  const tokenizer = await tokenizerMetadata(checkpoint, config);
  const metadata = {
    "general.architecture": meta.string(architecture),
    "general.type": meta.string("model"),
    "general.name": meta.string(checkpoint.name),
    "general.file_type": meta.u32(fileTypeOf(experts.type)),
    "general.quantization_version": meta.u32(QUANTIZATION_VERSION),
    ...under(architecture, hyperparameters(config)),
    ...under("tokenizer.ggml", tokenizer.keys),
    ...under("tokenizer", tokenizer.templates),
  };
  const isDefault = conversion === usual;
  return { name: checkpoint.name, conversion, isDefault, metadata, tensors, bytes: ggufBytes(metadata, tensors) };
}
