import { isDeepStrictEqual } from "node:util";
import { Document, isMap, isScalar, isSeq, type Pair, parseDocument, Scalar, visit } from "yaml";
import { type ClusterConfig, parseClusterConfig } from "../coordinator/cluster/config.js";
import { TitanError } from "../core/errors.js";
import { foldKey } from "../core/yaml-schema.js";

/** A worker, with the keys of the cluster file. */
export interface WorkerEntry {
  host: string;
  name?: string | undefined;
  user?: string | undefined;
  port?: number | undefined;
  ssh_port?: number | undefined;
}

export const NEW_CLUSTER_FILE = `# The machines that Titan may use. After a change, run \`titan up\`.
# \`titan init HOST...\` adds workers, and docs/cluster-file.md lists every key.
version: 1

coordinator:
  memory: auto # for experts: a size (16 GB), a share of the model's experts (25%) or auto

# A worker needs only its host: a name, an address or an ssh alias. It may also have:
#   name: laptop                 for tables and --nodes
#   user: lab                    the account for ssh
#   memory: 24 GB                the most that it gives to experts
#   store: /Volumes/Fast/titan   where it keeps them; a Mac needs Full Disk Access for /Volumes (docs/mac.md)
#   disk: 200 GB                 the most that it keeps
#   idle: 10 min                 when it gives its memory back
workers:
`;

/** Text is always quoted, so that a host such as `no`, `007` or `1e3` stays text for any reader. */
function toNodes(entries: WorkerEntry[]): Document {
  const document = new Document(entries);
  visit(document, {
    Scalar(key, node) {
      if (key === "value" && typeof node.value === "string") node.type = Scalar.QUOTE_DOUBLE;
    },
  });
  return document;
}

function workersPair(document: Document): Pair | undefined {
  const pairs = isMap(document.contents) ? document.contents.items : [];
  return pairs.find(({ key }) => isScalar(key) && foldKey(String(key.value)) === "workers");
}

/** Inserts lines and touches no other byte. This suits the usual, block style. */
function insertLines(source: string, entries: WorkerEntry[]): string {
  const text = source === "" || source.endsWith("\n") ? source : `${source}\n`;
  const lines = (indent: number): string => String(toNodes(entries)).replace(/^(?=.)/gm, " ".repeat(indent));
  const { key, value } = workersPair(parseDocument(text)) ?? {};
  if (!isScalar(key)) return `${text}workers:\n${lines(2)}`;
  const last = isSeq<Scalar>(value) ? value.items.at(-1) : undefined;
  const listStart = (isSeq(value) && value.range?.[0]) || 0;
  const indent = last ? listStart - text.lastIndexOf("\n", listStart) - 1 : 2;
  const at = text.indexOf("\n", ((last ?? key).range?.[1] ?? 1) - 1) + 1;
  return text.slice(0, at) + lines(indent) + text.slice(at);
}

function isJson(source: string): boolean {
  try {
    return Boolean(JSON.parse(source));
  } catch {
    return false;
  }
}

/** For `[a, b]` and JSON. Values and comments stay, and the spacing may change. */
function rewrite(source: string, entries: WorkerEntry[]): string {
  const document: Document = parseDocument(source);
  const { key = "workers", value } = workersPair(document) ?? {};
  const added = toNodes(entries).contents;
  if (isSeq(value) && isSeq(added)) value.items.push(...added.items);
  else document.set(key, Object.assign(added ?? {}, { commentBefore: isScalar(value) ? value.comment : undefined }));
  return isJson(source) ? `${JSON.stringify(document, null, 2)}\n` : String(document);
}

/** Appends workers to a cluster file's text. The result is read back, and must say all that the old text did. */
export function addWorkers(source: string, path: string, entries: WorkerEntry[]): string {
  const before = parseClusterConfig(source, path);
  if (entries.length === 0) return source;
  const added = parseClusterConfig(JSON.stringify({ workers: entries }), "the hosts to add").workers;
  const expected: ClusterConfig = { ...before, workers: [...before.workers, ...added] };
  let fault: unknown;
  for (const edit of [insertLines, rewrite]) {
    try {
      const text = edit(source, entries);
      if (isDeepStrictEqual(parseClusterConfig(text, path), expected)) return text;
    } catch (error) {
      fault = error;
    }
  }
  const reason = fault instanceof TitanError ? ` (${fault.message})` : "";
  throw new TitanError("invalid_input", `cannot add workers to ${path}${reason}`, {
    hint: "The file is unchanged. Add them in an editor.",
  });
}
