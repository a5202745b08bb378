import { createHash } from "node:crypto";
import { TitanError } from "../core/errors.js";
import { sum } from "../core/statistics.js";
import { MiB } from "../core/units.js";
import type { StatePart } from "./kv-cache.js";
import type { PromptDisk } from "./prompt-folder.js";

const VERSION = 1;
/** The header's length, and its SHA-256. */
const LEAD_BYTES = 4 + 32;
const MAX_HEADER_BYTES = 16 * MiB;

/** What the coordinator looks a segment up by. Workers' files have no tokens. */
export interface SegmentLabel {
  tokens: number[];
  resumes: boolean;
}

export interface SegmentHeader extends SegmentLabel {
  version: number;
  /** The file's own, so that one from another model, build or place is never taken for it. */
  path: string;
  /** The `cells/N`, in base64. A restore needs those of every segment before it reads any body. */
  cells: Record<string, string>;
  parts: { name: string; length: number }[];
  bodyHash: string;
  bodyStart: number;
}

const digest = (bytes: Uint8Array): Buffer => createHash("sha256").update(bytes).digest();
const isCells = ({ name }: StatePart): boolean => name.startsWith("cells/");

function damaged(path: string): TitanError {
  return new TitanError("data_loss", `${path} is damaged, or belongs elsewhere`);
}

/** The bytes of a segment's file, as docs/formats.md describes it. */
export async function encodeSegment(
  disk: PromptDisk,
  path: string,
  { tokens, resumes }: SegmentLabel,
  all: StatePart[],
): Promise<Uint8Array[]> {
  const body = all.filter((part) => !isCells(part));
  const chunks = body.map(({ bytes }) => bytes);
  const cells = all.filter(isCells).map(({ name, bytes }) => [name, Buffer.from(bytes).toString("base64")]);
  const parts = body.map(({ name, bytes }) => ({ name, length: bytes.length }));
  const fields = { version: VERSION, path, tokens, resumes, cells: Object.fromEntries(cells), parts };
  const header = Buffer.from(JSON.stringify({ ...fields, bodyHash: await disk.hash(chunks) }));
  const length = Buffer.alloc(4);
  length.writeUInt32LE(header.length);
  return [Buffer.concat([length, digest(header), header]), ...chunks];
}

/** Both readers fail with `data_loss` unless what they read is just what was written to that path. */
export async function readHeader(disk: PromptDisk, path: string): Promise<SegmentHeader> {
  const lead = await disk.read(path, 0, LEAD_BYTES);
  if (lead.length < LEAD_BYTES) throw damaged(path);
  const bytes = await disk.read(path, LEAD_BYTES, Math.min(lead.readUInt32LE(), MAX_HEADER_BYTES));
  if (!digest(bytes).equals(lead.subarray(4))) throw damaged(path);
  const header: SegmentHeader = { ...JSON.parse(bytes.toString()), bodyStart: LEAD_BYTES + bytes.length };
  if (header.version !== VERSION || header.path !== path) throw damaged(path);
  return header;
}

export async function readBody(disk: PromptDisk, header: SegmentHeader): Promise<StatePart[]> {
  const { path, parts, bodyStart, bodyHash } = header;
  const body = await disk.read(path, bodyStart, sum(parts.map(({ length }) => length)));
  if ((await disk.hash([body])) !== bodyHash) throw damaged(path);
  let end = 0;
  return parts.map(({ name, length }) => {
    end += length;
    return { name, bytes: body.subarray(end - length, end) };
  });
}
