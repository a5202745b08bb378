import { architectureMetadata, randomModel } from "../../models/generated/random-model.js";
import { ggmlType } from "../../models/gguf/ggml-types.js";
import { meta } from "../../models/gguf/metadata.js";
import { ARCHITECTURE_KEYS, COMMON_KEYS, optionalTensors } from "./generated/architectures.js";
import { listTensors } from "./generated/list-tensors.js";
import { cacheDir } from "./scratch.js";

export { VOCABULARY } from "./generated/architectures.js";

/** The architectures of llama.cpp that route to experts and give logits on their own: no embedders, no drafters. */
export const MOE_ARCHITECTURES: string[] = Object.keys(ARCHITECTURE_KEYS).sort();

/**
 * The path of a cached GGUF of that architecture with random weights: 4 blocks, 8 experts of q8_0, k = 4.
 * Without a `tokenizer`, feed it token ids below `VOCABULARY`.
 */
export async function architectureModel(architecture: string, moreKeys = {}, tokenizer = {}): Promise<string> {
  const metadata = {
    ...architectureMetadata(architecture, { ...COMMON_KEYS, ...ARCHITECTURE_KEYS[architecture], ...moreKeys }),
    "general.alignment": meta.u32(32),
    "tokenizer.ggml.model": meta.string("no_vocab"),
  };
  const tensors = [...(await listTensors(metadata, optionalTensors(architecture)))].map(([name, shape]) => ({
    name,
    shape,
    type: ggmlType(/(gate|up|down)_exps\.weight$/.test(name) ? "q8_0" : "f32").id,
  }));
  return randomModel(architecture, { ...metadata, ...tokenizer }, tensors, { folder: cacheDir("generated") });
}
