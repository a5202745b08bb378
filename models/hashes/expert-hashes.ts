import type { ExpertHash } from "../../core/ids.js";
import type { ModelLayout } from "../layout.js";
import { ModelReader } from "./model-reader.js";
import { type HashOptions, hashPieces } from "./piece-hashes.js";
import { expertPieces, type Piece } from "./pieces.js";

/** Experts by layer, as `expertsOf` gives them. */
export type Share = readonly { index: number; experts: readonly number[] }[];

export interface HashedLayer {
  index: number;
  experts: number[];
  /** In the order of `experts`. */
  hashes: ExpertHash[];
}

export function sharePieces(layout: ModelLayout, share: Share): Piece[] {
  return share.flatMap(({ index, experts }) => expertPieces(layout, index, experts));
}

/** The names of a share's records. They are cached, so an unchanged model is read once. */
export async function expertHashes(
  layout: ModelLayout,
  share: Share,
  options: HashOptions = {},
): Promise<HashedLayer[]> {
  const pieces = await ModelReader.with(layout, (reader) => hashPieces(reader, sharePieces(layout, share), options));
  return share.map(({ index, experts }) => ({
    index,
    experts: [...experts],
    hashes: pieces.splice(0, experts.length).map(({ hash }) => hash),
  }));
}
