import { type Checkpoint, cannotImport } from "./checkpoint.js";
import type { ConfigJson } from "./config.js";
import { GLM_5_NEXT } from "./families/glm5-next.js";
import { GPT_OSS } from "./families/gpt-oss.js";
import { PLAIN_FAMILIES } from "./families/plain.js";
import { QWEN_4_EXP } from "./families/qwen4-exp.js";
import { QWEN_35_MOE } from "./families/qwen35-moe.js";
import type { Family } from "./family.js";

const FAMILIES: readonly Family[] = [...PLAIN_FAMILIES, QWEN_35_MOE, QWEN_4_EXP, GPT_OSS, GLM_5_NEXT];

export function familyOf(checkpoint: Checkpoint, json: ConfigJson): Family {
  const type = typeof json.model_type === "string" ? json.model_type : "unknown";
  // The type ends in _text where a model was saved without its image encoder.
  const family = FAMILIES.find(({ modelType }) => modelType === type.replace(/_text$/, ""));
  if (family) return family;
  const titles = FAMILIES.map(({ title }) => title).join(", ");
  throw cannotImport(checkpoint, `its family is ${JSON.stringify(type.slice(0, 64))}, and Titan imports ${titles}`);
}
