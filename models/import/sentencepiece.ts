import protobuf from "protobufjs";
import { damaged } from "../gguf/faults.js";
import { meta } from "../gguf/metadata.js";
import { type Checkpoint, cannotImport, readSmallFile } from "./checkpoint.js";
import { TOKEN, type Token, type Vocabulary } from "./vocabulary.js";

/** The fields of sentencepiece_model.proto that are read, with the values that they have when absent. */
const MODEL = protobuf
  .parse(`
    syntax = "proto2";
    message Entry {
      optional string text = 1;
      optional float score = 2;
      optional int32 kind = 3 [default = ${TOKEN.normal}];
    }
    message Trainer { optional int32 algorithm = 3; }
    message Normalizer { optional bool prefix = 3 [default = true]; }
    message Model {
      repeated Entry tokens = 1;
      optional Trainer trainer = 2;
      optional Normalizer normalizer = 3;
    }`)
  .root.lookupType("Model");
const BPE = 2;

interface Model {
  tokens: Required<Token>[];
  trainer: { algorithm: number } | null;
  normalizer: { prefix: boolean } | null;
}

function decode(bytes: Buffer, path: string): Model {
  try {
    return MODEL.decode(bytes) as unknown as Model;
  } catch {
    throw damaged(path, "it is not a SentencePiece model");
  }
}

/** Undefined if the checkpoint has no tokenizer.model. */
export async function readSentencePiece(checkpoint: Checkpoint): Promise<Vocabulary | undefined> {
  const file = checkpoint.files.get("tokenizer.model");
  if (!file) return undefined;
  const { tokens, trainer, normalizer } = decode(await readSmallFile(file), file.path);
  if (trainer?.algorithm !== BPE) throw cannotImport(checkpoint, "its tokenizer is not BPE");
  return {
    // Copied, since a message keeps its defaults on its prototype.
    tokens: tokens.map(({ text, kind, score }) => ({ text, kind, score })),
    keys: { model: meta.string("llama"), add_space_prefix: meta.bool(normalizer?.prefix ?? true) },
  };
}
