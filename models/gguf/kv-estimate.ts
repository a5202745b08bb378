import type { Block } from "./expert-layer.js";

const F16_BYTES = 2;

/** Reads a key of the model's architecture, such as `block_count`, for one layer if it varies. */
export type Hyperparameter = (key: string, layer?: number) => number | undefined;

/** Recurrent layers keep a state of fixed size, which costs nothing for each further token. */
function isRecurrent(get: Hyperparameter, block: Block, layer: number): boolean {
  const stated = get("attention.recurrent_layers", layer);
  if (stated !== undefined) return stated !== 0;
  const interval = get("full_attention_interval");
  if (interval) return (layer + 1) % interval !== 0;
  return block.has("ssm_out.weight") && !block.has("attn_output.weight");
}

function cachedValues(get: Hyperparameter, layer: number): number {
  const heads = get("attention.head_count", layer) ?? 0;
  const kvHeads = get("attention.head_count_kv", layer) ?? heads;
  if (heads === 0 || kvHeads === 0) return 0;
  const headLength = (get("embedding_length") ?? 0) / heads;
  const keyLength = get("attention.key_length") ?? headLength;
  // Latent attention caches one compressed row, from which it takes both keys and values.
  if (get("attention.key_length_mla")) return keyLength;
  return kvHeads * (keyLength + (get("attention.value_length") ?? headLength));
}

/** The growth of each block's f16 cache with a token. A sliding window counts in full, so the estimate errs upwards. */
export function blockKvBytesPerToken(get: Hyperparameter, blocks: readonly Block[]): number[] {
  const owners = blocks.length - (get("attention.shared_kv_layers") ?? 0);
  return blocks.map((block, i) =>
    i >= owners || isRecurrent(get, block, i) ? 0 : Math.ceil(cachedValues(get, i) * F16_BYTES),
  );
}
