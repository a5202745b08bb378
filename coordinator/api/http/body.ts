import { z } from "zod";
import { messageOf } from "../../../core/errors.js";
import { decodeText } from "../../../core/text-file.js";
import { MAX_DEPTH, nestsTooDeep } from "../limits.js";
import { ApiError } from "./errors.js";

/** Any body is read as JSON, whatever type it claims: `curl -d` says that it sends a form. */
export function parseJson(bytes: Buffer): unknown {
  const text = decodeText(bytes);
  if (nestsTooDeep(text)) {
    throw new ApiError(400, "too_deep", `the body nests arrays and objects deeper than the limit of ${MAX_DEPTH}`);
  }
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new ApiError(400, "invalid_json", `the body is not valid JSON: ${messageOf(error)}`);
  }
}

/** Clients send null for a field that they leave out. */
export function optional<Schema extends z.ZodType>(schema: Schema) {
  return schema.nullish().transform((value) => value ?? undefined);
}

/** Keeps the order of its keys, which a schema's grammar follows. */
export const jsonObject = z.custom<Record<string, unknown>>(
  (value) => typeof value === "object" && value !== null && !Array.isArray(value),
  "expected an object",
);

/** A list of typed parts, for which a string stands as one part of text. */
export function parts<Part extends z.ZodType>(part: Part) {
  return z.preprocess((given) => (typeof given === "string" ? [{ type: "text", text: given }] : given), z.array(part));
}

export const textPart = z.object({ type: z.literal("text"), text: z.string() });

export function partError({ input }: { input?: unknown }): string {
  const type = JSON.stringify((input as { type?: unknown } | null)?.type)?.slice(0, 40);
  return type ? `a part of type ${type} is not supported here; this server reads only text` : "expected a typed part";
}

/** Fields that the schema does not know are ignored, since clients send many. */
export function readBody<Schema extends z.ZodType>(schema: Schema, body: unknown): z.output<Schema> {
  const result = schema.safeParse(body);
  if (result.success) return result.data;
  const { path, message } = result.error.issues[0] as z.core.$ZodIssue;
  const param = z.core.toDotPath(path);
  throw new ApiError(400, "invalid_value", `${param || "the body"}: ${message}`, param ? { param } : {});
}
