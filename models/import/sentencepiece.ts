import { damaged } from "../gguf/faults.js";
import { meta } from "../gguf/metadata.js";
import { type Checkpoint, cannotImport, readSmallFile } from "./checkpoint.js";
import { TOKEN, type Token, type Vocabulary } from "./vocabulary.js";

/** Field numbers of sentencepiece_model.proto. */
const MODEL = { pieces: 1, trainer: 2, normalizer: 3 };
const PIECE = { text: 1, score: 2, kind: 3 };
const TRAINER_MODEL_TYPE = 3;
const NORMALIZER_ADDS_PREFIX = 3;
const BPE = 2;

type Field = [number: number, value: number | Buffer];

/** The fields of one protobuf message. Throws a RangeError on anything else. */
function fieldsOf(message: Field[1] | undefined): Field[] {
  if (typeof message !== "object") return [];
  let at = 0;
  const varint = (): number => {
    for (let value = 0, scale = 1; ; scale *= 128) {
      const byte = message.readUInt8(at++);
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
  };
  const fields: Field[] = [];
  while (at < message.length) {
    const tag = varint();
    const wireType = tag & 7;
    if (wireType === 0) {
      fields.push([tag >> 3, varint()]);
      continue;
    }
    const length = wireType === 2 ? varint() : wireType === 5 ? 4 : wireType === 1 ? 8 : Number.NaN;
    if (!(at + length <= message.length)) throw new RangeError("not a protobuf message");
    fields.push([tag >> 3, message.subarray(at, at + length)]);
    at += length;
  }
  return fields;
}

function tokenOf(piece: Field[1]): Token {
  const fields = new Map(fieldsOf(piece));
  const score = fields.get(PIECE.score);
  return {
    text: String(fields.get(PIECE.text) ?? ""),
    kind: Number(fields.get(PIECE.kind) ?? TOKEN.normal),
    score: typeof score === "object" ? score.readFloatLE() : 0,
  };
}

/** Undefined if the checkpoint has no tokenizer.model. */
export async function readSentencePiece(checkpoint: Checkpoint): Promise<Vocabulary | undefined> {
  const file = checkpoint.files.get("tokenizer.model");
  if (!file) return undefined;
  const bytes = await readSmallFile(file);
  try {
    const fields = fieldsOf(bytes);
    const setting = (section: number, field: number): Field[1] | undefined =>
      new Map(fieldsOf(fields.find(([number]) => number === section)?.[1])).get(field);
    if (setting(MODEL.trainer, TRAINER_MODEL_TYPE) !== BPE) throw cannotImport(checkpoint, "its tokenizer is not BPE");
    const addsPrefix = setting(MODEL.normalizer, NORMALIZER_ADDS_PREFIX) !== 0;
    return {
      tokens: fields.filter(([number]) => number === MODEL.pieces).map(([, piece]) => tokenOf(piece)),
      keys: { model: meta.string("llama"), add_space_prefix: meta.bool(addsPrefix) },
    };
  } catch (error) {
    throw error instanceof RangeError ? damaged(file.path, "it is not a SentencePiece model") : error;
  }
}
