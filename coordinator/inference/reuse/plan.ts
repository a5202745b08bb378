import { createHash } from "node:crypto";
import { totalmem } from "node:os";
import { identityOf } from "../../../core/file-identity.js";
import { GiB, MiB } from "../../../core/units.js";
import type { ModelLayout } from "../../../models/layout.js";
import type { Probe } from "../../../native/engine.js";
import { ENGINE_BUILD } from "../../../native/locations.js";
import type { LoadOptions } from "../options.js";

export const DEFAULT_PROMPT_CACHE_BYTES = 10e9;

/** The checkpoints of all nodes together take this share of the coordinator's memory, within these bounds. */
const MEMORY_SHARE = 1 / 16;
const [LEAST_BYTES, MOST_BYTES] = [256 * MiB, 4 * GiB];
const [LEAST_SLOTS, MOST_SLOTS] = [3, 64];
/** llama.cpp's smallest context. */
const SMALLEST_CONTEXT = 256;

/** How a model's sequences are used again. */
export interface ReusePlan {
  /** Where a sequence can be cut: at any token, at any token for as long as a window holds, or only at a checkpoint. */
  cuts: "anywhere" | "window" | "checkpoint";
  /** The checkpoints in memory, and the most that one takes over all nodes. */
  slots: number;
  checkpointBytes: number;
  /** Computing this many tokens again costs less than a step and a checkpoint more. */
  spacing: number;
  /** The tier on SSD, unless it is off. `segmentTokens` is what one file holds. */
  promptCache?: { folder: string; limitBytes: number; segmentTokens: number } | undefined;
}

/** The model's name for people, and a hash of all that decides the bits of its state. Each node adds its back end. */
async function folderOf({ name, files }: ModelLayout, options: LoadOptions): Promise<string> {
  const { wire = "fast", stock = false, routeBias = 0, routeKeep = 0, cacheType = "f16" } = options;
  const model = await identityOf(files.map(({ path }) => path));
  const identity = JSON.stringify([model, ENGINE_BUILD, wire, stock, routeBias, routeKeep, cacheType]);
  const readable =
    name
      .replace(/[^\w.-]+/g, "_")
      .replace(/^\W+/, "")
      .slice(0, 80) || "model";
  return `${readable}@${createHash("sha256").update(identity).digest("hex").slice(0, 24)}`;
}

export async function planReuse(layout: ModelLayout, options: LoadOptions, probe: Probe): Promise<ReusePlan> {
  const { conversations, cacheType = "f16", promptCache: limitBytes = 0 } = options;
  const windowTokens = probe.windowTokens();
  const cuts = !probe.rollsBack() ? "checkpoint" : windowTokens > 0 ? "window" : "anywhere";
  const plan: ReusePlan = { cuts, slots: 0, checkpointBytes: 0, spacing: 224 };
  if (!conversations) return plan;
  if (limitBytes > 0) plan.promptCache = { folder: await folderOf(layout, options), limitBytes, segmentTokens: 256 };
  if (cuts === "anywhere") return plan;
  const contextTokens = Math.max(SMALLEST_CONTEXT, Math.min(windowTokens, options.ctx ?? Infinity));
  const one = { contextTokens, cacheType, chunkTokens: 1, maxOutputs: 1, sequences: 1, threads: 1 };
  const { kvBytes: checkpointBytes } = await probe.predictMemory(one);
  const budgetBytes = Math.min(MOST_BYTES, Math.max(LEAST_BYTES, totalmem() * MEMORY_SHARE));
  const slots = Math.min(MOST_SLOTS, Math.max(LEAST_SLOTS, Math.floor(budgetBytes / checkpointBytes)));
  // A window's bits depend on which cells it lies in, so the exact wire always starts from a checkpoint, as a restore does.
  return { ...plan, cuts: options.wire === "exact" ? "checkpoint" : cuts, slots, checkpointBytes };
}
