import { readFile } from "node:fs/promises";
import { writeFileAtomic } from "../../core/atomic-file.js";
import { tensorBytes } from "../../models/gguf/ggml-types.js";
import { readHeader } from "../../models/gguf/reader.js";
import { fileSource } from "../../models/gguf/source.js";
import { readLayout } from "../../models/read-layout.js";

/** How many values at the start of a token's row the routers read. */
const ROUTED_ON = 32;
const ROUTER = /\.ffn_gate_inp\.weight$/;
/** The matrices and biases whose results are added to a token's row. */
const ADDS_TO_ROW = /\.(attn_output|ffn_down|ffn_latent_up|ssm_out|shortconv\.out_proj)\w*\.(weight|bias)$/;

/**
 * Writes a copy of a generated model in which rounding cannot change the choice of experts, and returns its path.
 *
 * A random router has near ties, and a changed low bit tips one for about a quarter of the tokens. Such a token then
 * differs as much as a wrong kernel would make it, and so do those that attend to it. In the copy, routers read only
 * values that no layer adds to, so their ranking follows from the token's embedding. Zero bytes are zeros in every type.
 */
export async function withSteadyRouting(file: string): Promise<string> {
  const { width } = await readLayout(file);
  const { tensors } = await readHeader(await fileSource(file));
  const data = await readFile(file);
  for (const { name, type, shape, offset, bytes } of tensors) {
    /** Zeroes the values from `first` to `end` in each run of `run` values. */
    const zero = (run: number, first: number, end: number): void => {
      const bytesOf = (values: number): number => tensorBytes(type, [values]);
      for (let at = offset; at < offset + bytes; at += bytesOf(run))
        data.fill(0, at + bytesOf(first), at + bytesOf(end));
    };
    const [columns = 1, rows = 1] = name.endsWith(".bias") ? [1, ...shape] : shape;
    if (ROUTER.test(name)) zero(width, ROUTED_ON, width);
    else if (ADDS_TO_ROW.test(name) && rows === width) zero(columns * rows, 0, columns * ROUTED_ON);
  }
  const copy = file.replace(/\.gguf$/, "-steady.gguf");
  await writeFileAtomic(copy, data);
  return copy;
}
