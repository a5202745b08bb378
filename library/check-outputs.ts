import { access, constants, realpath, stat } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { TitanError } from "../core/errors.js";

const canonical = (path: string): Promise<string> => realpath(path).catch(() => resolve(path));

async function checkWritable(path: string, isFile = true): Promise<void> {
  const info = await stat(path).catch(() => undefined);
  if (!info) return checkWritable(dirname(path), false);
  if (!(isFile ? info.isFile() : info.isDirectory())) {
    throw new TitanError("invalid_input", `${path} is not a ${isFile ? "plain file" : "folder"}`, {
      hint: "Name a file to write.",
    });
  }
  await access(path, constants.W_OK);
}

/** Before long work: refuses an output that cannot be written, or that would replace an input or another output. */
export async function checkOutputs(outputs: (string | undefined)[], inputs: (string | undefined)[]): Promise<void> {
  const taken = new Set(await Promise.all(inputs.flatMap((path) => (path === undefined ? [] : canonical(path)))));
  for (const output of outputs.filter((path) => path !== undefined)) {
    const path = await canonical(output);
    if (taken.has(path)) {
      throw new TitanError("invalid_input", `${output} is named twice, and would be overwritten`, {
        hint: "Give each output a file of its own.",
      });
    }
    taken.add(path);
    await checkWritable(path);
  }
}
