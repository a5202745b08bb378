import { closeSync, openSync, readdirSync, readFileSync, readSync, writeFileSync, writeSync } from "node:fs";
import { basename, join } from "node:path";
import { connectLocalWorker } from "../../coordinator/cluster/connect.js";
import { LocalWorker } from "../../coordinator/cluster/local-workers.js";
import { expertHashes, sharePieces } from "../../models/hashes/expert-hashes.js";
import { padded } from "../../proto/record.js";
import { scratchDir } from "../support/scratch.js";

let started = 0;

/** A worker process with a home of its own. Stop it with `worker.local.stop()`. */
export async function newWorker(args = []) {
  const local = new LocalWorker(++started, { backend: "cpu", args });
  await local.start();
  return connectLocalWorker(local);
}

export function clusterFile(workers) {
  const path = join(scratchDir(), "cluster.yaml");
  writeFileSync(path, JSON.stringify({ workers: workers.map((worker) => ({ host: "127.0.0.1", ...worker })) }));
  return path;
}

export const everyExpert = (layout) =>
  layout.layers.map(({ index, expertCount }) => ({ index, experts: [...Array(expertCount).keys()] }));

export function recordFiles(store) {
  const entries = readdirSync(join(store, "objects"), { recursive: true, withFileTypes: true });
  return entries.flatMap((entry) => (entry.isFile() ? [join(entry.parentPath, entry.name)] : [])).sort();
}

/** The store's records whose bytes are not those of the model's expert with that name. */
export async function badRecords(store, layout) {
  const share = everyExpert(layout);
  const hashes = (await expertHashes(layout, share)).flatMap((layer) => layer.hashes);
  const pieces = sharePieces(layout, share);
  const files = layout.files.map(({ path }) => readFileSync(path));
  const part = ({ file, offset, bytes }) =>
    Buffer.concat([files[file].subarray(offset, offset + bytes)], padded(bytes));
  return recordFiles(store).filter((path) => {
    const piece = pieces[hashes.indexOf(basename(path))];
    return !piece || !readFileSync(path).equals(Buffer.concat(piece.spans.map(part)));
  });
}

export function flipByte(path, offset) {
  const fd = openSync(path, "r+");
  const byte = Buffer.alloc(1);
  readSync(fd, byte, 0, 1, offset);
  writeSync(fd, Buffer.of(byte[0] ^ 0x10), 0, 1, offset);
  closeSync(fd);
}

/** Changes one weight of every `step`th expert, in place. */
export function changeExperts(layout, step) {
  const changed = sharePieces(layout, everyExpert(layout)).filter((_, at) => at % step === step - 1);
  for (const { spans } of changed) flipByte(layout.files[spans[0].file].path, spans[0].offset + 5);
  return changed.length;
}
