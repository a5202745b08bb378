import { TitanError } from "../../core/errors.js";
import { type Metadata, meta } from "../gguf/metadata.js";
import { ggufBytes } from "../gguf/writer.js";
import { type Checkpoint, cannotImport } from "./checkpoint.js";
import { parseConfig, readConfigJson } from "./config.js";
import { familyOf } from "./families.js";
import { hyperparameters } from "./hyperparameters.js";
import { type MappedTensor, Scope } from "./mapping.js";
import { readTensors } from "./safetensors.js";
import { tokenizerMetadata } from "./tokenizer.js";
import { type Conversion, chooseType, DEFAULT_TYPE, fileTypeOf, isMxfp4 } from "./weight-types.js";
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

/** The conversion that a checkpoint gets when none is named. Those that keep its codes need it to have them. */
function usualConversion(checkpoint: Checkpoint, tensors: MappedTensor[], wanted?: Conversion): Conversion {
  const isMlx = tensors.some(({ runs }) => runs.some(({ weight }) => weight.values.dtype === "U32"));
  const hasMxfp4 = tensors.some(isMxfp4);
  if ((wanted === "mlx" && !isMlx) || (wanted === "mxfp4" && !hasMxfp4)) {
    const what = wanted === "mlx" ? "is not quantised by MLX" : "has no MXFP4 weights to keep";
    throw new TitanError("invalid_input", `${checkpoint.label} ${what}`, {
      hint: `Leave the type out, or choose one such as ${DEFAULT_TYPE}.`,
    });
  }
  return isMlx ? "mlx" : hasMxfp4 ? "mxfp4" : DEFAULT_TYPE;
}

/** Works out the whole GGUF from the small files and the headers, so that a refusal comes before any weight is read. */
export async function planImport(checkpoint: Checkpoint, wanted?: Conversion): Promise<ImportPlan> {
  const json = await readConfigJson(checkpoint);
  const config = parseConfig(checkpoint, json, familyOf(checkpoint, json));
  const { title, architecture } = config.family;
  const index = new WeightIndex(config, await readTensors(checkpoint));
  const network = await config.family.map(config, new Scope(index));
  const stray = index.leftOver().find((name) => !name.endsWith(".rotary_emb.inv_freq"));
  if (stray) throw cannotImport(checkpoint, `llama.cpp's ${title} has no place for the tensor ${stray}`);

  const usual = usualConversion(checkpoint, network.tensors, wanted);
  const conversion = wanted ?? usual;
  const tensors = network.tensors.map((tensor) => ({ ...tensor, type: chooseType(tensor, conversion) }));
  const mainName = config.family.isDense ? "ffn_up.weight" : "ffn_up_exps.weight";
  const typical = tensors.find(({ name }) => name.endsWith(mainName)) as PlannedTensor;
  const tokenizer = await tokenizerMetadata(checkpoint, config);
  const metadata = {
    "general.architecture": meta.string(architecture),
    "general.type": meta.string("model"),
    "general.name": meta.string(checkpoint.name),
    "general.file_type": meta.u32(fileTypeOf(typical.type)),
    "general.quantization_version": meta.u32(QUANTIZATION_VERSION),
    ...under(architecture, { ...hyperparameters(config), ...network.keys }),
    ...under("tokenizer.ggml", tokenizer.keys),
    ...under("tokenizer", tokenizer.templates),
  };
  const isDefault = conversion === usual;
  return { name: checkpoint.name, conversion, isDefault, metadata, tensors, bytes: ggufBytes(metadata, tensors) };
}
