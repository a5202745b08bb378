import { type Metadata, meta } from "../gguf/metadata.js";

/** The first ids of the vocabulary. */
export const CONTROL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"];

const [NORMAL, CONTROL] = [1, 3];

const MERGES = ["Ġ t", "h e", "Ġt he", "i n", "e r", "a n", "Ġ a", "o n", "r e", "Ġ s", "Ġ w", "o r", "in g"];

const CHAT_TEMPLATE =
  "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>{{ '\\n' }}{% endfor %}" +
  "{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}{% endif %}";

/** Byte-level BPE spells each byte as a printable character: itself, or else the next unused one from U+0100. */
function byteTokens(): string[] {
  let spare = 256;
  const printable = (byte: number): boolean => (byte > 32 && byte < 127) || (byte > 160 && byte !== 173);
  return Array.from({ length: 256 }, (_, byte) => String.fromCodePoint(printable(byte) ? byte : spare++));
}

/** A tokenizer for any text, at nearly one token a byte. Made-up words fill it to `size` tokens. */
export function tokenizerMetadata(size: number): Metadata {
  const tokens = [...CONTROL_TOKENS, ...byteTokens(), ...MERGES.map((pair) => pair.replace(" ", ""))];
  if (size < tokens.length) throw new Error(`the vocabulary needs at least ${tokens.length} tokens`);
  while (tokens.length < size) tokens.push(`Ġw${tokens.length}`);
  return {
    "tokenizer.ggml.model": meta.string("gpt2"),
    "tokenizer.ggml.pre": meta.string("gpt-2"),
    "tokenizer.ggml.tokens": meta.string(tokens),
    "tokenizer.ggml.token_type": meta.i32(tokens.map((_, id) => (id < CONTROL_TOKENS.length ? CONTROL : NORMAL))),
    "tokenizer.ggml.merges": meta.string(MERGES),
    "tokenizer.ggml.bos_token_id": meta.u32(0),
    "tokenizer.ggml.eos_token_id": meta.u32(2),
    "tokenizer.ggml.add_bos_token": meta.bool(false),
    "tokenizer.chat_template": meta.string(CHAT_TEMPLATE),
  };
}
