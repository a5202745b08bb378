import { dirname, isAbsolute, join } from "node:path";
import { z } from "zod";
import { writeFileAtomic } from "../../../core/atomic-file.js";
import { messageOf } from "../../../core/errors.js";
import { readTextFile } from "../../../core/text-file.js";
import { GiB, MiB } from "../../../core/units.js";
import { badTrace } from "../../../models/routing/shape.js";
import type { Split } from "../../common/workload.js";
import { MAX_EXPERTS, MAX_LAYERS, type Trace, type TracePrompt, type Wanted } from "../trace.js";
import { readNpzPrompt } from "./npz-prompt.js";

export const INDEX_NAME = "index.json";
const FORMAT = "titan-traces";
const VERSION = 1;
const MAX_INDEX_BYTES = 256 * MiB;

const label = z.union([z.string(), z.number()]).transform(String);

/** Other tools' indexes may have fields of the same names that mean something else, so these need `format`. */
const OWN_FIELDS = z.object({
  version: z.literal(VERSION, "this Titan reads version 1; update it"),
  model: z.object({ name: z.string(), path: z.string().optional(), width: z.int().positive().optional() }).optional(),
  layers: z
    .array(
      z.object({
        expert_bytes: z
          .int()
          .min(1)
          .max(64 * GiB),
        size_class: z.int().min(0),
      }),
    )
    .optional(),
});

const INDEX = z.object({
  L: z.int().min(1).max(MAX_LAYERS),
  E: z.int().min(1).max(MAX_EXPERTS),
  K: z.int().min(1).max(MAX_EXPERTS),
  prompts: z.array(z.object({ name: label, family: label.nullish(), split: label.nullish() })),
  format: z.unknown().optional(),
});

export type Index = Omit<Trace, "prompts"> & { prompts: Pick<TracePrompt, "name" | "family" | "split">[] };

/** Whatever is not for fitting is held out, by whatever name. */
function toSplit(name: string | null | undefined): Split | undefined {
  if (!name?.trim()) return undefined;
  return /^(fit|train)/i.test(name.trim()) ? "fit" : "heldout";
}

function parsed<Value>(path: string, schema: z.ZodType<Value>, data: unknown): Value {
  const { data: value, error } = schema.safeParse(data);
  if (!error) return value;
  const [issue] = error.issues;
  const hint = "An index holds L, E, K and prompts: [{name, family, split}].";
  throw badTrace(path, `${z.core.toDotPath(issue?.path ?? []) || "the index"}: ${issue?.message}`, hint);
}

export async function readIndex(path: string): Promise<Index> {
  const text = await readTextFile(path, "index", MAX_INDEX_BYTES);
  let data: unknown;
  try {
    data = JSON.parse(text);
  } catch (error) {
    throw badTrace(path, `it is cut off or is not JSON: ${messageOf(error)}`);
  }
  const { L: layers, E: experts, K: k, prompts, format } = parsed(path, INDEX, data);
  const own = format === FORMAT ? parsed(path, OWN_FIELDS, data) : undefined;
  if (k > experts) throw badTrace(path, `K is ${k}, above the ${experts} experts of E`);
  if (own?.layers && own.layers.length !== layers) throw badTrace(path, `layers does not list the ${layers} of L`);
  return {
    source: path,
    layers,
    experts,
    k,
    statesExperts: true,
    model: own?.model,
    sizes: own?.layers?.map((layer) => ({ bytes: layer.expert_bytes, sizeClass: layer.size_class })),
    prompts: prompts.map(({ name, family, split }) => ({
      name: name.replace(/\.npz$/i, ""),
      family: family ?? "all",
      split: toSplit(split),
    })),
  };
}

/** Reads the prompts that the index lists, from the files beside it. */
export async function readIndexed(index: Index, wanted: Wanted): Promise<Trace> {
  const prompts: TracePrompt[] = [];
  for (const [at, entry] of index.prompts.entries()) {
    if (isAbsolute(entry.name) || entry.name.split("/").includes("..") || entry.name.includes("\0")) {
      throw badTrace(index.source, `prompts[${at}].name leads out of the folder`, "Name a file beside the index.");
    }
    const { arrays } = await readNpzPrompt(join(dirname(index.source), `${entry.name}.npz`), index, wanted);
    prompts.push({ ...entry, ...arrays });
  }
  return { ...index, prompts };
}

export function writeIndex({ source, layers, experts, k, model, sizes, prompts }: Index): Promise<void> {
  const described = sizes?.map(({ bytes, sizeClass }) => ({ expert_bytes: bytes, size_class: sizeClass }));
  const index = { format: FORMAT, version: VERSION, L: layers, E: experts, K: k, model, prompts, layers: described };
  return writeFileAtomic(source, `${JSON.stringify(index, null, 2)}\n`);
}
