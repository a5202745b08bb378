import { TitanError } from "../../core/errors.js";
import { unary } from "../../proto/calls.js";
import type { PassOnRequest__Output as PassOnRequest } from "../../proto/generated/titan/v1/PassOnRequest.js";
import { CHUNK_BYTES, checkHeader, PASS_ON_TIMEOUT_MS, partsOf } from "../../proto/record.js";
import type { PeerServiceClient } from "../../proto/services.js";
import type { PeerConnections } from "../peers/dial-peer.js";
import { checkName, type Piece } from "./model-manifest.js";
import { PieceFiles } from "./piece-files.js";
import type { Disk } from "./put-model.js";

/** The piece as a padded record, verified. A draft may take the model's name at any moment, so it is tried first. */
async function read(
  { store, models }: Disk,
  piece: Piece,
  { fileNames, digest }: PassOnRequest,
): Promise<Buffer | undefined> {
  if (fileNames.length === 0) return store.read(piece);
  fileNames.forEach(checkName);
  if (!/^[0-9a-f]{16}$/.test(digest)) throw new TitanError("invalid_input", "the model's digest is malformed");
  const names = { files: fileNames.map((name) => ({ name })), digest };
  for (const paths of [models.draftsOf(names), models.pathsOf(names)]) {
    const files = await new PieceFiles().openToRead(paths);
    const record = await files.read(piece).finally(() => files.close());
    if (record) return record;
  }
  return undefined;
}

function give(
  client: PeerServiceClient,
  { to, ticket }: PassOnRequest,
  piece: Piece,
  record: Buffer,
): Promise<unknown> {
  return unary(to?.name ?? "", { timeoutMs: PASS_ON_TIMEOUT_MS }, (options, done) => {
    const call = client.give(options, done);
    call.write({ ticket, header: piece });
    for (const part of partsOf(record, piece.partBytes)) {
      for (let at = 0; at < part.length; at += CHUNK_BYTES) call.write({ data: part.subarray(at, at + CHUNK_BYTES) });
    }
    return call.end();
  });
}

/** Gives another worker a piece from this one's disk. */
export async function passOn(disk: Disk, peers: PeerConnections, request: PassOnRequest): Promise<void> {
  const { hash = "", spans = [] } = request.piece ?? {};
  const piece = { ...checkHeader({ hash, partBytes: spans.map(({ bytes }) => bytes) }), spans };
  await peers.use(request.to, async (client) => {
    const record = await read(disk, piece, request);
    if (!record) throw new TitanError("not_found", `it has no sound copy of ${hash}`);
    await give(client, request, piece, record);
  });
}
