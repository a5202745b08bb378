import type { Metadata } from "../gguf/metadata.js";
import type { ModelConfig } from "./config.js";
import type { MappedTensor, Scope } from "./mapping.js";

export interface Network {
  /** Every tensor that llama.cpp's graph needs, in the order of the file. */
  tensors: MappedTensor[];
  /** They add to the keys that every family has, or replace them. The architecture's name goes before each. */
  keys: Metadata;
}

export interface Family {
  /** The `model_type` of config.json. */
  modelType: string;
  title: string;
  architecture: string;
  isDense?: boolean;
  /** What transformers assumes where config.json is silent. Only a family with a `ropeShare` may rotate part of a head. */
  defaults: { ropeTheta: number; normEpsilon: number; ropeShare?: number };
  /** Takes the checkpoint's tensors. Refuses settings under which llama.cpp would compute something else. */
  map(config: ModelConfig, root: Scope): Network | Promise<Network>;
}
