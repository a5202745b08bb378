import { basename } from "node:path";
import { TitanError } from "../../core/errors.js";
import type { Span } from "../../core/spans.js";
import { sum } from "../../core/statistics.js";
import { MiB } from "../../core/units.js";
import type { ExpertLayer, ModelLayout } from "../layout.js";

/** Small enough that a change or a broken transfer costs little. */
const DENSE_PIECE_BYTES = 4 * MiB;
const TENSOR_PIECE_BYTES = 12 * MiB;

/** Bytes of a model that are hashed and sent as one: an expert's parts, or a run of what lies between experts. */
export interface Piece {
  spans: Span[];
  partBytes: number[];
}

const pieceOf = (spans: Span[]): Piece => ({ spans, partBytes: spans.map(({ bytes }) => bytes) });

function expertPiece({ parts }: ExpertLayer, expert: number): Piece {
  return pieceOf(parts.map(({ file, offset, bytes }) => ({ file, offset: offset + expert * bytes, bytes })));
}

/** The experts of the layer whose block number is `index`. */
export function expertPieces(layout: ModelLayout, index: number, experts: readonly number[]): Piece[] {
  const layer = layout.layers.find((candidate) => candidate.index === index);
  return experts.map((expert) => {
    if (layer && Number.isInteger(expert) && expert >= 0 && expert < layer.expertCount)
      return expertPiece(layer, expert);
    throw new TitanError("invalid_input", `${layout.name} has no expert ${expert} in layer ${index}`);
  });
}

/** A dense tensor of a stage. The largest routers, of 11 MB, stay in one piece, which lookahead needs. */
export function tensorPieces({ file, offset, bytes }: Span): Piece[] {
  return Array.from({ length: Math.ceil(bytes / TENSOR_PIECE_BYTES) }, (_, at) => {
    const start = at * TENSOR_PIECE_BYTES;
    return pieceOf([{ file, offset: offset + start, bytes: Math.min(TENSOR_PIECE_BYTES, bytes - start) }]);
  });
}

/** Pieces that cover each byte of the model's files once. Each expert is one of them. */
export function allPieces(layout: ModelLayout): Piece[] {
  const experts = layout.layers.flatMap((layer) =>
    Array.from({ length: layer.expertCount }, (_, expert) => expertPiece(layer, expert)),
  );
  const spans = experts.flatMap((piece) => piece.spans).sort((a, b) => a.offset - b.offset);
  const between: Piece[] = [];
  for (const [file, { bytes: fileBytes }] of layout.files.entries()) {
    let offset = 0;
    for (const next of [...spans.filter((span) => span.file === file), { offset: fileBytes, bytes: 0 }]) {
      for (; offset < next.offset; offset += DENSE_PIECE_BYTES) {
        between.push(pieceOf([{ file, offset, bytes: Math.min(DENSE_PIECE_BYTES, next.offset - offset) }]));
      }
      offset = next.offset + next.bytes;
    }
  }
  return [...between, ...experts];
}

export const payloadBytes = (pieces: readonly Piece[]): number => sum(pieces.map(({ partBytes }) => sum(partBytes)));

/** What the model's files are called on a worker that has all of it. */
export function shippedNames(layout: ModelLayout): string[] {
  const names = layout.files.map(({ path }) => basename(path).replace(/^\.+/, ""));
  return names.map((name) => (/\.gguf$/i.test(name) ? name : `${name}.gguf`));
}
