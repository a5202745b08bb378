import { TitanError } from "../../core/errors.js";

const FETCH_AGAIN = "Download or copy the file again.";

export function damaged(path: string, what: string): TitanError {
  return new TitanError("invalid_input", `${path} is damaged: ${what}`, { hint: FETCH_AGAIN });
}

export function truncated(path: string, part: "header" | "tensor data", has: number, needs: number): TitanError {
  const sizes = `it has ${has} bytes, but its ${part} needs ${part === "header" ? "at least " : ""}${needs}`;
  return new TitanError("invalid_input", `${path} is truncated: ${sizes}`, { hint: FETCH_AGAIN });
}

/** `start` is the file's first bytes, which often show what was saved in the model's place. */
export function notGguf(path: string, start: Buffer): TitanError {
  const text = start.toString("latin1", 0, 64);
  const as = (what: string, hint: string): TitanError =>
    new TitanError("invalid_input", `${path} is not a GGUF file${what}`, { hint });
  if (text === "") return as(": it is empty", FETCH_AGAIN);
  if (text.startsWith("version https://git-lfs")) return as(": it is a Git LFS pointer", "Run `git lfs pull`.");
  if (/^\s*<(!doctype|html)/i.test(text)) return as(": it is a web page", "Fetch the model with `titan pull`.");
  if (text.startsWith('{"', 8)) return as(": it holds safetensors", "Name the folder that it is in.");
  return as("", "Name a .gguf file, a safetensors folder or a Hugging Face model.");
}
