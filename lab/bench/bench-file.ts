import { dirname, resolve } from "node:path";
import { z } from "zod";
import { expandHome } from "../../core/paths.js";
import { parseYaml } from "../../core/yaml-file.js";
import { checked, FaultAt, integer, mapping, text } from "../../core/yaml-schema.js";
import { isStructured, loadWorkload, readWorkloadText, type Workload } from "../common/workload.js";
import { MAX_PROMPTS, toWorkload, WORKLOAD_KEYS } from "../common/workload-schema.js";
import { armsSchema, type EngineSettings, type Matrix, matrixSchema, type Settings } from "./settings.js";

export const MAX_REPEATS = 1000;
/** llama.cpp takes the next value to mean a random seed. */
export const MAX_SEED: number = 2 ** 32 - 2;

/** What a bench file or a gate file may say about its runs. A flag of the same name overrules it. */
export interface RunChoices {
  workload?: Workload | undefined;
  /** The most prompts for each arm. */
  prompts?: number | undefined;
  repeats?: number | undefined;
  warmup?: number | undefined;
  seed?: number | undefined;
}

export interface BenchFile extends RunChoices {
  matrix?: Matrix | undefined;
  arms?: Record<string, Settings> | undefined;
}

export const RUN_KEYS = {
  workload: text.optional(),
  prompts: integer(1, MAX_PROMPTS).optional(),
  repeats: integer(1, MAX_REPEATS).optional(),
  warmup: integer(0, 100).optional(),
  seed: integer(0, MAX_SEED).optional(),
};

/** A path that is written in a file starts at that file's folder. */
export function besideFile(file: string, written: string): string {
  return resolve(dirname(file), expandHome(written));
}

/** Reads a bench file. A workload is one too: it has prompts and no matrix. */
export async function loadBenchFile(path: string, engine: EngineSettings): Promise<BenchFile> {
  const source = await readWorkloadText(path);
  if (!isStructured(source, path)) return { workload: await loadWorkload(path) };
  const keys = mapping({
    ...RUN_KEYS,
    ...WORKLOAD_KEYS,
    families: z.optional(WORKLOAD_KEYS.families),
    matrix: matrixSchema(engine).optional(),
    arms: armsSchema(engine).optional(),
  });
  const schema = checked(keys, ({ families, ...file }) => {
    if (families && file.workload) throw new FaultAt(["workload"], "the file has families too", "Keep one of the two.");
    if (!families && file.template)
      throw new FaultAt(["template"], "there are no families here", "Set it beside them.");
    return { ...file, inline: families && toWorkload({ ...file, families }) };
  });
  const { inline, workload, output_lengths, ...file } = parseYaml(source, path, {
    what: "bench file",
    version: 1,
    schema,
  });
  const lengths: Matrix = output_lengths && !inline ? { length: output_lengths.map(String) } : {};
  return {
    ...file,
    matrix: { ...lengths, ...file.matrix },
    workload: workload ? await loadWorkload(besideFile(path, workload)) : inline,
  };
}
