import { type Form, generateModel, type ModelOptions } from "../../models/generated/generate.js";
import { cacheDir } from "./scratch.js";

export {
  type Form,
  MOE_FORMS,
  type ModelOptions,
  QWEN3_30B_SHAPE,
  QWEN35_35B_SHAPE,
} from "../../models/generated/generate.js";
export { WEIGHT_TYPES } from "../../models/generated/random-blocks.js";

/** The path of a cached model. Give a `folder` for a huge one, or for one that the test will change. */
export function generatedModel(form: Form, options: ModelOptions = {}): Promise<string> {
  return generateModel(form, { ...options, folder: options.folder ?? cacheDir("generated") });
}
