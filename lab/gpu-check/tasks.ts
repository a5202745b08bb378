import { type Form, MOE_FORMS, type ModelOptions } from "../../models/generated/generate.js";
import type { BackendChoice, Device } from "../../native/addon.js";

/** The types of most published experts, and of imported MLX weights. Each has kernels of its own. */
const EXPERT_TYPES = ["q4_0", "q4_1", "q4_k", "q6_k", "mxfp4"];

/** A small model for each form of expert block, in q8_0, and for each usual type. */
export const MODELS: Record<string, { form: Form; expertType?: string }> = Object.fromEntries([
  ...MOE_FORMS.map((form) => [form, { form }]),
  ...EXPERT_TYPES.map((expertType) => [expertType, { form: "qwen3moe", expertType }]),
]);

/** `stock` is llama.cpp against itself, a token at a time. It shows how much this device's rounding alone does. */
export const CHECKED_PATHS = ["stock", "slots", "streamed", "striped", "stages", "stages-streamed"] as const;
export const TIMED_PATHS = ["auto", "slots", "striped", "stages"] as const;
export type Path = (typeof CHECKED_PATHS | typeof TIMED_PATHS)[number];

/** Over the tokens of one phase, in nats from stock. */
export interface Divergence {
  median_kl: number;
  largest_kl: number;
}

/** Tokens a second. `ratio` is over stock's, round by round: the median, the least and the most. */
export interface Speed {
  tps: number;
  stock_tps: number;
  ratio: number;
  ratio_range: [number, number];
}

/** What can be asked of the process that holds the GPU, and what it answers. */
export interface Tasks {
  devices: { ask: { backend: BackendChoice }; answer: { chosen: Device; all: Device[] } };
  compare: {
    ask: { backend: BackendChoice; model: string; path: Path };
    answer: { prefill: Divergence; decode: Divergence };
  };
  time: {
    ask: { backend: BackendChoice; threads: number | undefined; shape: ModelOptions; path: Path };
    answer: { rounds: number; prefill: Speed; decode: Speed; extra_ms_per_layer: number };
  };
}
