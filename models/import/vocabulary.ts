import type { Metadata } from "../gguf/metadata.js";

/** llama.cpp's kinds of token, which are SentencePiece's too. */
export const TOKEN = { normal: 1, unknown: 2, control: 3, userDefined: 4, unused: 5, byte: 6 } as const;

export interface Token {
  text: string;
  kind: number;
  /** SentencePiece merges the pair with the highest score first. */
  score?: number;
}

/** A tokenizer without its special roles and chat template. */
export interface Vocabulary {
  /** By id. Ids without a token are holes. */
  tokens: (Token | undefined)[];
  /** Keys under `tokenizer.ggml.`, without that prefix. */
  keys: Metadata;
  /** Whether encoding puts the BOS token first and the EOS token last, where the tokenizer's own file says. */
  addsBos?: boolean | undefined;
  addsEos?: boolean | undefined;
}
