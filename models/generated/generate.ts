import { DEFAULT_ALIGNMENT } from "../gguf/encode-header.js";
import { ggmlType } from "../gguf/ggml-types.js";
import { type Metadata, meta } from "../gguf/metadata.js";
import type { Matrix, Piece, Shape } from "./block-pieces.js";
import { FORM_TABLE, type FormRecipe } from "./forms.js";
import { architectureMetadata, type FileOptions, type RandomTensor, randomModel } from "./random-model.js";
import { CONTROL_TOKENS, tokenizerMetadata } from "./tokenizer.js";

export type Form = keyof typeof FORM_TABLE;

/** One model for each form of expert block. The form "dense", which has no experts, is not among them. */
export const MOE_FORMS = Object.keys(FORM_TABLE).filter((form) => form !== "dense") as Form[];

const TINY = { layers: 4, experts: 16, k: 4, width: 128, hidden: 64, headLength: 64, vocabulary: 320, context: 4096 };

/** The default instead when a type has blocks too long for the tiny rows. */
const WIDE = { ...TINY, width: 256, hidden: 512 };

export interface ModelOptions extends Partial<Shape>, Partial<FileOptions> {
  alignment?: number;
  /** One of `WEIGHT_TYPES`, q8_0 by default. */
  expertType?: string | ((layer: number, part: Matrix) => string);
  /** The type of the other large matrices, f16 by default. */
  denseType?: string;
}

/** With the form "qwen3moe": 32 GB, or 17 GB with q4_0 experts. */
export const QWEN3_30B_SHAPE: ModelOptions = {
  layers: 48,
  experts: 128,
  k: 8,
  width: 2048,
  hidden: 768,
  heads: 32,
  kvHeads: 4,
  headLength: 128,
  vocabulary: 151_936,
  denseType: "q8_0",
};

/** With the form "qwen35moe": 21 GB with q4_0 experts. */
export const QWEN35_35B_SHAPE: ModelOptions = {
  layers: 40,
  experts: 256,
  k: 8,
  width: 2048,
  hidden: 512,
  heads: 16,
  kvHeads: 2,
  headLength: 256,
  vocabulary: 248_320,
  context: 262_144,
  denseType: "q8_0",
};

function typeOf(
  name: string,
  shape: number[],
  layer: number,
  { expertType = "q8_0", denseType = "f16" }: ModelOptions,
): string {
  const part = /^ffn_(\w+)_exps$/.exec(name)?.[1] as Matrix | undefined;
  if (part) return typeof expertType === "string" ? expertType : expertType(layer, part);
  return shape.length !== 2 || /\.bias$|gate_inp|conv$|conv1d|^ssm_[ad]$/.test(name) ? "f32" : denseType;
}

function describe(
  form: Form,
  options: ModelOptions,
  defaults: typeof TINY,
): { metadata: Metadata; tensors: RandomTensor[] } {
  const { architecture = form, keys, block, fullHeads, outputNorm = "output_norm" }: FormRecipe = FORM_TABLE[form];
  const given = { ...defaults, ...options };
  const headLength = Math.min(given.headLength, given.width);
  const heads = given.heads ?? given.width / headLength;
  const s: Shape = {
    ...given,
    headLength,
    heads,
    kvHeads: given.kvHeads ?? (fullHeads || heads % 2 ? heads : heads / 2),
  };

  const tensorsOf = (shapes: Piece, layer?: number): RandomTensor[] =>
    Object.entries(shapes).map(([name, shape]) => ({
      name:
        (layer === undefined ? "" : `blk.${layer}.`) +
        name +
        (/\.bias$|\.scale$|^ssm_[ad]$/.test(name) ? "" : ".weight"),
      type: ggmlType(typeOf(name, shape, layer ?? 0, options)).id,
      shape,
      // Control tokens get a logit of 0, so greedy decoding never ends before its limit.
      zeroRows: name === "output" ? CONTROL_TOKENS.length : 0,
    }));
  const words = [s.width, s.vocabulary];
  const tensors = tensorsOf({ token_embd: words, [outputNorm]: [s.width], output: words });
  for (let i = 0; i < s.layers; i++) tensors.push(...tensorsOf(Object.assign({}, ...block(s, i)), i));

  const metadata = {
    ...architectureMetadata(architecture, {
      block_count: s.layers,
      context_length: s.context,
      embedding_length: s.width,
      feed_forward_length: s.hidden,
      expert_feed_forward_length: s.hidden,
      expert_count: s.experts,
      expert_used_count: s.k,
      "attention.head_count": s.heads,
      "attention.head_count_kv": s.kvHeads,
      "attention.key_length": s.headLength,
      "attention.value_length": s.headLength,
      "attention.layer_norm_rms_epsilon": meta.f32(1e-5),
      ...keys?.(s),
    }),
    "general.name": meta.string(`generated-${form}`),
    "general.alignment": meta.u32(options.alignment ?? DEFAULT_ALIGNMENT),
    ...tokenizerMetadata(s.vocabulary),
  };
  return { metadata, tensors };
}

/** The path of a GGUF with seeded random weights (of its first part, if split). One that `folder` has already is kept. */
export function generateModel(form: Form, options: ModelOptions & FileOptions): Promise<string> {
  if (!(form in FORM_TABLE)) throw new Error(`no form ${form}; there are ${Object.keys(FORM_TABLE).join(", ")}`);
  const tiny = describe(form, options, TINY);
  const fits = tiny.tensors.every(({ type, shape }) => (shape[0] ?? 0) % ggmlType(type).blockValues === 0);
  const { metadata, tensors } = fits ? tiny : describe(form, options, WIDE);
  return randomModel(form, metadata, tensors, options);
}
