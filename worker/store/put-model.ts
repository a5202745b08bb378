import { rename, stat } from "node:fs/promises";
import { mapConcurrently } from "../../core/concurrently.js";
import { TitanError } from "../../core/errors.js";
import { sum } from "../../core/statistics.js";
import type { Model__Output as Model } from "../../proto/generated/titan/v1/Model.js";
import type { PutModelResponse } from "../../proto/generated/titan/v1/PutModelResponse.js";
import { recordsAtOnce } from "../../proto/record.js";
import { checkReceived, type ExpertStore } from "./expert-store.js";
import { allocatedBytes, type ModelFolder } from "./model-folder.js";
import { checkManifest, type Manifest, type Piece } from "./model-manifest.js";
import { PieceFiles } from "./piece-files.js";
import { Intake, type Receiver } from "./receive.js";
import type { Claim, Space } from "./space.js";

export interface Disk {
  store: ExpertStore;
  models: ModelFolder;
  space: Space;
}

/** One stream from a coordinator, after its first message. */
export interface Exchange<Response> {
  /** Takes the rest of the stream, and meanwhile what peers with the ticket give. */
  receive(intake: Intake, ticket: string): Promise<void>;
  /** Throws once the coordinator has gone. */
  send(response: Response): void;
}

type ModelExchange = Exchange<PutModelResponse>;

/** The pieces for which `has` is false. */
async function lacking(
  pieces: Piece[],
  exchange: ModelExchange,
  has: (piece: Piece) => Promise<boolean>,
): Promise<Piece[]> {
  let checkedBytes = 0;
  const found = await mapConcurrently(pieces, recordsAtOnce(pieces, 4), async (piece) => {
    const present = await has(piece);
    checkedBytes += sum(piece.partBytes);
    exchange.send({ checkedBytes });
    return present;
  });
  return pieces.filter((_, index) => !found[index]);
}

async function isWhole(
  manifest: Manifest,
  paths: string[],
  files: PieceFiles,
  exchange: ModelExchange,
): Promise<boolean> {
  const infos = await Promise.all(paths.map((path) => stat(path).catch(() => undefined)));
  if (manifest.files.some(({ bytes }, index) => infos[index]?.size !== bytes)) return false;
  let whole = true;
  await lacking(manifest.pieces, exchange, async (piece) => {
    if (whole && !(await files.read(piece))) whole = false;
    return whole;
  });
  return whole;
}

/** Asks for each missing hash once, and returns the pieces that wait for it. */
function ask(manifest: Manifest, missing: Piece[], path: string, exchange: ModelExchange): Map<string, Piece[]> {
  const waiting = new Map<string, Piece[]>();
  for (const piece of missing) waiting.set(piece.hash, [...(waiting.get(piece.hash) ?? []), piece]);
  const positions = manifest.pieces.flatMap((piece, index) => (waiting.get(piece.hash)?.[0] === piece ? [index] : []));
  exchange.send({ wanted: { missing: positions, path, digest: manifest.digest } });
  return waiting;
}

async function receive(
  asked: Map<string, Piece[]>,
  { draft, claim, ticket }: { draft: PieceFiles; claim: Claim; ticket: string },
  exchange: ModelExchange,
): Promise<void> {
  const waiting = new Set(asked.keys());
  const admit: Receiver["admit"] = ({ hash, partBytes }) => {
    if (asked.get(hash)?.every((piece) => `${piece.partBytes}` === `${partBytes}`)) return;
    throw new TitanError("invalid_input", `the transfer has a piece that was not asked for: ${hash}`);
  };
  const write: Receiver["write"] = async (header, record) => {
    admit(header);
    await checkReceived(header, record);
    for (const piece of asked.get(header.hash) ?? []) await draft.write(piece, record);
    waiting.delete(header.hash);
    claim.written(record.length);
  };
  await exchange.receive(new Intake({ admit, write, onStored: exchange.send }, [...asked.values()].flat()), ticket);
  if (waiting.size > 0) throw new TitanError("invalid_input", "the transfer ended before the model was whole");
}

/**
 * Builds a model in a draft, from what an earlier try left there, the model's old version, the store, and last the
 * coordinator and its other workers. It takes the model's name only when every piece is verified, so a running copy is never changed.
 */
export async function putModel({ store, models, space }: Disk, model: Model, exchange: ModelExchange): Promise<void> {
  const manifest = checkManifest(model);
  const [paths, drafts] = [models.pathsOf(manifest), models.draftsOf(manifest)];
  const [path = ""] = paths;
  if (!model.verify && (await models.hasReceipt(manifest))) return void ask(manifest, [], path, exchange);
  const [old, draft] = [await new PieceFiles().openToRead(paths), new PieceFiles()];
  let claim: Claim | undefined;
  try {
    if (await isWhole(manifest, paths, old, exchange)) {
      if (!model.dryRun) await models.writeReceipt(manifest);
      return void ask(manifest, [], path, exchange);
    }
    await store.prepare();
    if (!model.dryRun) await models.removeStaleDrafts(manifest);
    const sizes = manifest.files.map(({ bytes }) => bytes);
    const neededBytes = Math.max(0, sum(sizes) - (await allocatedBytes(drafts)));
    claim = await space.claim(neededBytes, model.diskLimitBytes, await allocatedBytes(paths));
    await (model.dryRun ? draft.openToRead(drafts) : draft.openToWrite(drafts));
    const missing = await lacking(manifest.pieces, exchange, async (piece) => {
      if (await draft.read(piece)) return true;
      const record = (await old.read(piece)) ?? (await store.read(piece));
      if (record && !model.dryRun) await draft.write(piece, record);
      claim?.written(record?.length ?? 0);
      return record !== undefined;
    });
    const asked = ask(manifest, missing, path, exchange);
    if (model.dryRun) return;
    await receive(asked, { draft, claim, ticket: model.ticket }, exchange);
    await draft.finish(sizes);
    for (const [index, at] of drafts.entries()) await rename(at, paths[index] ?? path);
    await models.writeReceipt(manifest);
  } finally {
    claim?.release();
    await Promise.all([old.close(), draft.close()]);
  }
}
