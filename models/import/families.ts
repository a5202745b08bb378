/** How a family's checkpoints differ, and what llama.cpp's graph for it takes for granted. */
export interface Family {
  /** The `model_type` of config.json. */
  modelType: string;
  title: string;
  architecture: string;
  /** Whether the graph rescales the top k weights to sum to 1; config.json must agree, where it has a say. */
  normalizesTopK?: boolean;
  /** Whether the graph rotates neighbouring values, where the checkpoint pairs the two halves of a head. */
  interleavesRope?: boolean;
  /** The span of the norms on queries and keys. */
  queryKeyNorm?: "head" | "row";
  hasSharedExpert?: boolean;
  /** Whether the graph can use the embedding as its output matrix. */
  canTieOutput?: boolean;
  hasOutputBias?: boolean;
  /** Whether the graph takes the query heads to add up to the model's width. */
  hasSquareAttention?: boolean;
  /** What transformers assumes where config.json is silent. */
  defaults: { ropeTheta: number; normEpsilon: number };
}

export const FAMILIES: readonly Family[] = [
  {
    modelType: "olmoe",
    title: "OLMoE",
    architecture: "olmoe",
    normalizesTopK: false,
    queryKeyNorm: "row",
    hasSquareAttention: true,
    defaults: { ropeTheta: 1e4, normEpsilon: 1e-5 },
  },
  {
    modelType: "qwen3_moe",
    title: "Qwen3-MoE",
    architecture: "qwen3moe",
    normalizesTopK: true,
    queryKeyNorm: "head",
    canTieOutput: true,
    defaults: { ropeTheta: 1e4, normEpsilon: 1e-6 },
  },
  {
    modelType: "qwen2_moe",
    title: "Qwen2-MoE",
    architecture: "qwen2moe",
    normalizesTopK: false,
    hasSharedExpert: true,
    hasSquareAttention: true,
    defaults: { ropeTheta: 1e4, normEpsilon: 1e-6 },
  },
  {
    modelType: "granitemoe",
    title: "Granite-MoE",
    architecture: "granitemoe",
    interleavesRope: true,
    canTieOutput: true,
    hasOutputBias: true,
    defaults: { ropeTheta: 1e4, normEpsilon: 1e-6 },
  },
  {
    modelType: "mixtral",
    title: "Mixtral",
    architecture: "llama",
    interleavesRope: true,
    canTieOutput: true,
    defaults: { ropeTheta: 1e6, normEpsilon: 1e-5 },
  },
];
