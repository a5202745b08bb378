import { randomBytes } from "node:crypto";
import { link, readFile, rm } from "node:fs/promises";
import { writeFileAtomic } from "../core/atomic-file.js";
import { errnoOf, TitanError } from "../core/errors.js";
import { asNodeId, type NodeId } from "../core/ids.js";
import { titanHome } from "../core/paths.js";

export interface Identity {
  nodeId: NodeId;
  /** New in each process. It tells a second worker with this node id from the same worker at another address. */
  instanceId: string;
}

const randomId = (): string => randomBytes(16).toString("hex");

/** A link never replaces a file, so of two workers that start at once, both end with the first one's id. */
async function createNodeId(path: string): Promise<string> {
  const draft = `${path}.${randomId()}`;
  await writeFileAtomic(draft, `${JSON.stringify({ version: 1, node_id: randomId() })}\n`);
  try {
    await link(draft, path);
  } catch (error) {
    if (errnoOf(error) !== "EEXIST") await writeFileAtomic(path, await readFile(draft));
  } finally {
    await rm(draft);
  }
  return readFile(path, "utf8");
}

export async function loadIdentity(): Promise<Identity> {
  const path = titanHome("node.json");
  const text = await readFile(path, "utf8").catch((error: unknown) => {
    if (errnoOf(error) !== "ENOENT") throw error;
    return createNodeId(path);
  });
  try {
    return { nodeId: asNodeId(JSON.parse(text).node_id), instanceId: randomId() };
  } catch (cause) {
    throw new TitanError("data_loss", `${path} holds no node id`, {
      hint: "Delete the file, and the worker makes a new id. Its store is kept.",
      cause,
    });
  }
}
