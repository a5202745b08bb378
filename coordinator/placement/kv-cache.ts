import { sum } from "../../core/statistics.js";
import { ggmlType, tensorBytes } from "../../models/gguf/ggml-types.js";
import type { ModelLayout } from "../../models/layout.js";
import type { BlockRange } from "../../models/outline.js";
import type { CacheType } from "../../native/engine.js";

export const DEFAULT_CONTEXT_TOKENS = 4096;

export interface KvCacheOptions {
  ctx?: number | undefined;
  cacheType?: CacheType | undefined;
  /** What llama.cpp would allocate for that context. Estimated unless given. */
  kvBytes?: number | undefined;
}

export function contextTokensOf(layout: ModelLayout, ctx: number | undefined): number {
  return ctx ?? Math.min(DEFAULT_CONTEXT_TOKENS, layout.contextLength);
}

const blockBytes = (type: CacheType): number => tensorBytes(ggmlType(type).id, [32]);

/** Takes a layout as the header gives it, and corrects its KV cache for these options. */
export function withKvCache(layout: ModelLayout, { ctx, cacheType = "f16", kvBytes }: KvCacheOptions): ModelLayout {
  const estimate = (layout.kvBytesPerToken * blockBytes(cacheType)) / blockBytes("f16");
  if (kvBytes === undefined) return { ...layout, kvBytesPerToken: estimate };
  const tokens = contextTokensOf(layout, ctx);
  const kvBytesPerToken = Math.min(estimate, kvBytes / tokens);
  return { ...layout, kvBytesPerToken, kvFixedBytes: kvBytes - tokens * kvBytesPerToken };
}

/** How many blocks a range has, and its part of the cache that grows with the context. */
export interface KvPart {
  blocks: number;
  kvShare: number;
}

export function kvPartOf({ blockKvWeights = [], blockCount }: ModelLayout, { first, end }: BlockRange): KvPart {
  const [blocks, all] = [end - first, sum(blockKvWeights)];
  return { blocks, kvShare: all > 0 ? sum(blockKvWeights.slice(first, end)) / all : blocks / blockCount };
}

/** The KV cache of some blocks, or else of all. */
export function kvBytesOf(layout: ModelLayout, tokens: number, part?: KvPart): number {
  const { kvBytesPerToken, kvFixedBytes = 0, blockCount } = layout;
  const { blocks = blockCount, kvShare = 1 } = part ?? {};
  return tokens * kvBytesPerToken * kvShare + (kvFixedBytes * blocks) / blockCount;
}

/** A worker checks its budget against an even share of the whole cache, so it is given no less. */
export function workerKvBytes(layout: ModelLayout, tokens: number, { blocks, kvShare }: KvPart): number {
  return kvBytesOf(layout, tokens, { blocks, kvShare: Math.max(kvShare, blocks / layout.blockCount) });
}
