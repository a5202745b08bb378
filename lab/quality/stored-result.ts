import { TitanError } from "../../core/errors.js";
import { isMapping } from "../../core/yaml-schema.js";

/** Passes a command's saved JSON to `draw`, which fails on any field that is missing or of another type. */
export function readResult<Result, Drawn>(data: unknown, kind: string, draw: (result: Result) => Drawn): Drawn {
  const refuse = (reason: string, cause?: unknown): TitanError =>
    new TitanError("invalid_input", `this ${kind} result ${reason}`, {
      hint: `Write it again with \`titan ${kind} --json\`.`,
      cause,
    });
  if (!isMapping(data) || data.kind !== kind || data.version !== 1) throw refuse("is not of version 1");
  try {
    return draw(data as Result);
  } catch (cause) {
    throw refuse("is incomplete", cause);
  }
}
