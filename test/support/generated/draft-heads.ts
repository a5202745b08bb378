// Draft heads with random weights, made to fit a generated model. They cost what trained ones do, and guess at random.
import { attention, feedForward, headNorms, norms } from "../../../models/generated/block-pieces.js";
import { architectureMetadata, randomModel } from "../../../models/generated/random-model.js";
import { ggmlType } from "../../../models/gguf/ggml-types.js";
import { meta, numberAt } from "../../../models/gguf/metadata.js";
import { readHeader } from "../../../models/gguf/reader.js";
import { fileSource } from "../../../models/gguf/source.js";
import { cacheDir } from "../scratch.js";

const F32 = ggmlType("f32").id;
const named = (prefix, shapes) =>
  Object.entries(shapes).map(([name, shape]) => ({ name: `${prefix}${name}.weight`, shape, type: F32 }));
const inBlock = (block) => new RegExp(`^blk\\.${block}\\.`);

async function read(path) {
  const { metadata, tensors } = await readHeader(await fileSource(path));
  const architecture = metadata["general.architecture"].value;
  const [blocks, width] = ["block_count", "embedding_length"].map((key) =>
    numberAt(metadata, `${architecture}.${key}`),
  );
  return {
    metadata,
    tensors: tensors.map(({ name, type, shape }) => ({ name, type, shape })),
    architecture,
    blocks,
    width,
  };
}

/** An MTP layer like the model's last block: with the model in one file, or else `apart`. */
export async function withMtpLayer(path, { apart = false } = {}) {
  const { metadata, tensors, architecture, blocks, width } = await read(path);
  const last = tensors.filter(({ name }) => inBlock(blocks - 1).test(name));
  const layer = [
    ...last.map((tensor) => ({ ...tensor, name: tensor.name.replace(inBlock(blocks - 1), `blk.${blocks}.`) })),
    ...named(`blk.${blocks}.nextn.`, { eh_proj: [2 * width, width], ...norms({ width }, "enorm", "hnorm") }),
  ];
  const keys = architectureMetadata(architecture, { block_count: blocks + 1, nextn_predict_layers: 1 });
  const kept = tensors.filter(({ name }) => !apart || !name.startsWith("blk."));
  return randomModel(`mtp-${architecture}`, { ...metadata, ...keys }, [...kept, ...layer], {
    folder: cacheDir("generated"),
  });
}

/** A head of the kind eagle3 or dflash, which reads the input of those blocks, and uses the model's embeddings. */
export async function innerHead(path, kind, targets) {
  const { metadata, width } = await read(path);
  const shape = { width, hidden: 64, heads: width / 64, kvHeads: width / 64, headLength: 64 };
  const paired = [2 * width, width];
  const own =
    kind === "eagle3" ? { attn_q: paired, attn_k: paired, attn_v: paired, attn_norm_2: [width] } : headNorms(shape);
  const tensors = [
    ...named("", { fc: [targets.length * width, width], ...norms(shape, "output_norm") }),
    ...named("enc.", kind === "dflash" ? norms(shape, "output_norm") : {}),
    ...named("blk.0.", { ...attention(shape), ...norms(shape, "ffn_norm"), ...feedForward(shape), ...own }),
  ];
  const keys = architectureMetadata(kind, {
    block_count: 1,
    context_length: 4096,
    embedding_length: width,
    feed_forward_length: shape.hidden,
    "attention.head_count": shape.heads,
    "attention.head_count_kv": shape.kvHeads,
    "attention.layer_norm_rms_epsilon": meta.f32(1e-5),
    target_layers: meta.i32(targets),
    target_hidden_size: width,
    block_size: kind === "dflash" ? 6 : undefined,
  });
  const tokenizer = Object.fromEntries(Object.entries(metadata).filter(([key]) => key.startsWith("tokenizer.")));
  const all = { ...keys, ...tokenizer, "tokenizer.ggml.mask_token_id": meta.u32(1), "general.alignment": meta.u32(32) };
  return randomModel(kind, all, tensors, { folder: cacheDir("generated") });
}
