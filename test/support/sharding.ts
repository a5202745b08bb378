import { createHash } from "node:crypto";
import { afterAll, beforeAll } from "vitest";
import { connectCluster } from "../../coordinator/cluster/connect.js";
import { minimumArenaBytes } from "../../coordinator/placement/arenas.js";
import { readLayout } from "../../models/read-layout.js";

export { variedTokens } from "./varied-tokens.js";

/** Starts real workers for a test file. The result gives the first `count` of them, as `loadModel`'s `connected`. */
export function useWorkers(total, options = {}) {
  let cluster;
  beforeAll(async () => {
    cluster = await connectCluster({ localWorkers: total, backend: "cpu", threads: 1, ...options });
  });
  afterAll(() => cluster?.close());
  return (count = total) => ({ ...cluster, workers: cluster.workers.slice(0, count) });
}

/** Options that give every node the smallest cache that Titan accepts. */
export async function smallestCaches(path) {
  const budget = { kind: "bytes", bytes: minimumArenaBytes((await readLayout(path)).layers) };
  return { memory: budget, workerMemory: budget };
}

/** Options that hold every expert in slots, where plain `auto` would leave the layers to llama.cpp. */
export async function allInSlots(path) {
  return { capacity: Math.max(...(await readLayout(path)).layers.map((layer) => layer.expertCount)) };
}

export function share(fraction) {
  return { kind: "share", share: fraction };
}

/** A short form of the bits. Logits that are all alike or not numbers would prove nothing, so they are refused. */
export function bitsOf(logits) {
  if (!logits.every(Number.isFinite) || logits.every((value) => value === logits[0])) throw new Error("useless logits");
  return createHash("sha256").update(logits).digest("hex").slice(0, 16);
}

/** The bits after each prompt, and after each of `decoded` more tokens that are fed one at a time. */
export async function bitsAfterPrompts(model, tokens, lengths, decoded = 2) {
  const bits = [];
  for (const length of lengths) {
    await model.sequences.rollback(0, 0);
    for (let position = 0; position < length + decoded; ) {
      const count = Math.max(1, Math.min(model.plan.context.chunkTokens, length - position));
      const outputs = position + count >= length ? 1 : 0;
      const entry = { sequence: 0, position, tokens: tokens.slice(position, position + count), outputs, sample: false };
      const { logits } = await model.step([entry], { logits: true });
      position += count;
      if (outputs) bits.push(`${length}+${position - length}: ${bitsOf(logits)}`);
    }
  }
  return bits;
}
