import { z } from "zod";
import { decodeText } from "../../core/text-file.js";
import { type Metadata, type MetadataValue, meta, stringAt } from "../gguf/metadata.js";
import { type Checkpoint, cannotImport, missingFile, readJson, readSmallFile } from "./checkpoint.js";
import { type ModelConfig, TokenIds } from "./config.js";
import { readSentencePiece } from "./sentencepiece.js";
import { readTokenizerJson } from "./tokenizer-json.js";
import { TOKEN, type Token, type Vocabulary } from "./vocabulary.js";

const TokenText = z
  .union([z.string(), z.object({ content: z.string() }).transform(({ content }) => content)])
  .nullish();
const SpecialTokens = z.object({
  bos_token: TokenText,
  eos_token: TokenText,
  unk_token: TokenText,
  pad_token: TokenText,
});
const TokenizerConfig = SpecialTokens.extend({
  add_bos_token: z.boolean().nullish(),
  add_eos_token: z.boolean().nullish(),
  added_tokens_decoder: z
    .record(z.string().regex(/^\d{1,6}$/), z.object({ content: z.string(), special: z.boolean().optional() }))
    .nullish(),
  chat_template: z.union([z.string(), z.array(z.object({ name: z.string(), template: z.string() }))]).nullish(),
});
type TokenizerConfig = z.infer<typeof TokenizerConfig>;

/** A token for every row of the embedding, which is often padded past the vocabulary. */
function allTokens(checkpoint: Checkpoint, size: number, { tokens }: Vocabulary, settings: TokenizerConfig): Token[] {
  const known = tokens.slice();
  for (const [id, { content, special }] of Object.entries(settings.added_tokens_decoder ?? {})) {
    known[Number(id)] ??= { text: content, kind: special ? TOKEN.control : TOKEN.userDefined };
  }
  if (known.slice(size).some((token) => token?.kind === TOKEN.normal)) {
    throw cannotImport(checkpoint, `its tokenizer has ${known.length} tokens, and its weights only ${size}`);
  }
  // llama.cpp aborts on a text that stands twice.
  const seen = new Set<string>();
  return Array.from({ length: size }, (_, id) => {
    const token = known[id];
    if (!token?.text || seen.has(token.text)) return { text: `[PAD${id}]`, kind: TOKEN.unused };
    seen.add(token.text);
    return token;
  });
}

async function chatTemplates(checkpoint: Checkpoint, { chat_template: stated }: TokenizerConfig): Promise<Metadata> {
  const templates = new Map<string, string>();
  if (typeof stated === "string") templates.set("default", stated);
  else for (const { name, template } of stated ?? []) templates.set(name.replace(/\W/g, "_"), template);
  const file = checkpoint.files.get("chat_template.jinja");
  if (file) templates.set("default", decodeText(await readSmallFile(file)));
  const keyOf = (name: string): string => `chat_template${name === "default" ? "" : `.${name}`}`;
  return Object.fromEntries([...templates].map(([name, template]) => [keyOf(name), meta.string(template)]));
}

/** The GGUF keys under `tokenizer.ggml.`, and the chat templates' under `tokenizer.`, without those prefixes. */
export async function tokenizerMetadata(
  checkpoint: Checkpoint,
  config: ModelConfig,
): Promise<{ keys: Metadata; templates: Metadata }> {
  const vocabulary = (await readTokenizerJson(checkpoint)) ?? (await readSentencePiece(checkpoint));
  if (!vocabulary) throw missingFile(checkpoint, "tokenizer.json");
  const settings = (await readJson(checkpoint, "tokenizer_config.json", TokenizerConfig)) ?? {};
  const special = await readJson(checkpoint, "special_tokens_map.json", SpecialTokens);
  const generation = await readJson(checkpoint, "generation_config.json", z.object({ eos_token_id: TokenIds }));
  const tokens = allTokens(checkpoint, config.vocab_size, vocabulary, settings);
  const isSentencePiece = stringAt(vocabulary.keys, "model") === "llama";
  if (isSentencePiece && tokens.filter(({ kind }) => kind === TOKEN.byte).length !== 256) {
    throw cannotImport(checkpoint, "its tokenizer lacks a token for each byte");
  }

  const idsOf = (role: keyof z.infer<typeof SpecialTokens>, ...stated: z.infer<typeof TokenIds>[]): number[] => {
    const named = tokens.findIndex(({ text }) => text === (settings[role] ?? special?.[role]));
    return [...new Set([named, ...stated.flat()])].filter((id): id is number => tokens[id ?? -1] !== undefined);
  };
  // A GGUF has three keys for tokens that end the answer.
  const [eos, eot, eom] = idsOf("eos_token", generation?.eos_token_id ?? config.eos_token_id);
  const [bos] = idsOf("bos_token", config.bos_token_id);
  const roles = { bos, eos, eot, eom, unknown: idsOf("unk_token")[0], padding: idsOf("pad_token")[0] };

  const keys: Record<string, MetadataValue> = {
    ...vocabulary.keys,
    tokens: meta.string(tokens.map(({ text }) => text)),
    token_type: meta.i32(tokens.map(({ kind }) => kind)),
    ...(isSentencePiece && { scores: meta.f32(tokens.map(({ score }) => score ?? 0)) }),
    add_bos_token: meta.bool(bos !== undefined && (vocabulary.addsBos ?? settings.add_bos_token ?? isSentencePiece)),
    add_eos_token: meta.bool(eos !== undefined && (vocabulary.addsEos ?? settings.add_eos_token ?? false)),
  };
  for (const [role, id] of Object.entries(roles)) if (id !== undefined) keys[`${role}_token_id`] = meta.u32(id);
  return { keys, templates: await chatTemplates(checkpoint, settings) };
}
