import { z } from "zod";
import { meta } from "../gguf/metadata.js";
import { type Checkpoint, cannotImport, readJson } from "./checkpoint.js";
import { TOKEN, type Token, type Vocabulary } from "./vocabulary.js";

const TokenId = z
  .int()
  .min(0)
  .max(2 ** 20);

const Step = z.object({
  type: z.string(),
  pattern: z.object({ Regex: z.string().optional() }).optional(),
  use_regex: z.boolean().optional(),
  add_prefix_space: z.boolean().optional(),
  prepend_scheme: z.string().optional(),
  individual_digits: z.boolean().optional(),
  single: z.array(z.object({ SpecialToken: z.unknown().optional() })).optional(),
});
type Step = z.infer<typeof Step>;

const Steps = Step.extend({
  normalizers: z.array(Step).optional(),
  pretokenizers: z.array(Step).optional(),
  processors: z.array(Step).optional(),
})
  .nullish()
  .transform((step): Step[] => (step ? (step.normalizers ?? step.pretokenizers ?? step.processors ?? [step]) : []));

const TokenizerJson = z.object({
  added_tokens: z.array(z.object({ id: TokenId, content: z.string(), special: z.boolean().optional() })).default([]),
  normalizer: Steps,
  pre_tokenizer: Steps,
  post_processor: Steps,
  model: z.object({
    type: z.literal("BPE").optional(),
    // Not a record, which would drop the token `__proto__`.
    vocab: z.preprocess((vocab) => new Map(Object.entries(vocab ?? {})), z.map(z.string(), TokenId)),
    merges: z.array(z.union([z.string(), z.tuple([z.string(), z.string()])])),
    byte_fallback: z.boolean().optional(),
    ignore_merges: z.boolean().optional(),
  }),
});
type TokenizerJson = z.infer<typeof TokenizerJson>;

const CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
const BEFORE_WORD = String.raw`[^\r\n\p{L}\p{N}]?`;
const SPACES = String.raw`\s*[\r\n]+|\s+(?!\S)|\s+`;
const UPPER = String.raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`;
const LOWER = String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`;
const CASED_WORD = `${BEFORE_WORD}${UPPER}*${LOWER}+${CONTRACTION}?|${BEFORE_WORD}${UPPER}+${LOWER}*${CONTRACTION}?`;

/** llama.cpp knows pre-tokenizers by name. These are the names for the ways in which the families split text. */
const PRE_TOKENIZERS = new Map([
  ["words", "gpt-2"],
  ["digits, words", "starcoder"],
  [String.raw`${CONTRACTION}|${BEFORE_WORD}\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|${SPACES}`, "qwen2"],
  [String.raw`${CONTRACTION}|${BEFORE_WORD}[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|${SPACES}`, "qwen35"],
  [String.raw`${CONTRACTION}|${BEFORE_WORD}\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|${SPACES}`, "dbrx"],
  [String.raw`${CASED_WORD}|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|${SPACES}`, "gpt-4o"],
]);

/**
 * The names for tokenizers that look a whole word up before they merge (`ignore_merges`). gpt-oss's has no other name:
 * its merges were derived from its vocabulary, so they lead to the same words.
 */
const WHOLE_WORD_NAMES = new Map([
  ["dbrx", "llama-bpe"],
  ["gpt-4o", "gpt-4o"],
]);

function describeSplit(step: Step): string[] {
  if (step.type === "ByteLevel" && !step.add_prefix_space) return step.use_regex === false ? [] : ["words"];
  if (step.type === "Digits" && step.individual_digits) return ["digits"];
  return [step.pattern?.Regex ?? step.type];
}

function byteLevelKeys(
  checkpoint: Checkpoint,
  { model, normalizer, pre_tokenizer }: TokenizerJson,
): Vocabulary["keys"] {
  const split = pre_tokenizer.flatMap(describeSplit).join(", ");
  const named = PRE_TOKENIZERS.get(split);
  const name = model.ignore_merges ? WHOLE_WORD_NAMES.get(named ?? "") : named;
  if (!name || !pre_tokenizer.some(({ type }) => type === "ByteLevel")) {
    throw cannotImport(
      checkpoint,
      `its tokenizer splits text in a way that Titan does not know (${split.slice(0, 200)})`,
    );
  }
  const other = normalizer.find(({ type }) => type !== "NFC");
  if (other) throw cannotImport(checkpoint, `its tokenizer has the normalizer ${other.type}`);
  const merges = model.merges.map((merge) => (typeof merge === "string" ? merge : merge.join(" ")));
  // llama.cpp has no such key and never composes accents, so Titan does it before tokenizing.
  const composes = normalizer.length > 0 && { "normalizer.nfc": meta.bool(true) };
  return { model: meta.string("gpt2"), pre: meta.string(name), merges: meta.string(merges), ...composes };
}

/** tokenizer.json keeps a SentencePiece model's order of merges, from which its scores follow. */
function scoreByMerges({ model }: TokenizerJson, tokens: Vocabulary["tokens"]): void {
  for (const token of tokens) {
    if (!token) continue;
    token.score = -model.merges.length;
    if (/^<0x[0-9A-F]{2}>$/.test(token.text)) token.kind = TOKEN.byte;
  }
  for (const [rank, merge] of model.merges.entries()) {
    const token = tokens[model.vocab.get(typeof merge === "string" ? merge.replace(" ", "") : merge.join("")) ?? -1];
    if (token) token.score = Math.max(token.score ?? -rank, -rank);
  }
}

function sentencePieceKeys({ normalizer, pre_tokenizer }: TokenizerJson): Vocabulary["keys"] {
  const prefixes = [...normalizer, ...pre_tokenizer].some(
    (step) =>
      step.type === "Prepend" ||
      (step.type === "Metaspace" && step.prepend_scheme !== "never" && step.add_prefix_space !== false),
  );
  return { model: meta.string("llama"), add_space_prefix: meta.bool(prefixes) };
}

/** Undefined if the checkpoint has no tokenizer.json. */
export async function readTokenizerJson(checkpoint: Checkpoint): Promise<Vocabulary | undefined> {
  const json = await readJson(checkpoint, "tokenizer.json", TokenizerJson);
  if (!json) return undefined;
  const tokens: (Token | undefined)[] = [];
  for (const [text, id] of json.model.vocab) tokens[id] = { text, kind: TOKEN.normal };
  for (const { id, content, special } of json.added_tokens) {
    tokens[id] = { text: content, kind: special ? TOKEN.control : TOKEN.userDefined };
  }
  if (json.model.byte_fallback) scoreByMerges(json, tokens);
  const template = json.post_processor.find(({ single }) => single)?.single;
  return {
    tokens,
    keys: json.model.byte_fallback ? sentencePieceKeys(json) : byteLevelKeys(checkpoint, json),
    addsBos: template && Boolean(template[0]?.SpecialToken),
    addsEos: template && Boolean(template.at(-1)?.SpecialToken),
  };
}
