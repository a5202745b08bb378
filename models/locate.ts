import { realpath, stat } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { errnoOf, TitanError } from "../core/errors.js";
import { expandHome } from "../core/paths.js";
import { modelInFolder } from "./folder-search.js";
import { type HubName, namesHub, parseHubName } from "./hub/name.js";

export type ModelSource =
  | { kind: "gguf"; path: string }
  | { kind: "folder"; path: string; quant: string | undefined }
  | { kind: "hub"; name: HubName };

const FORMS =
  "A model is a GGUF file, a safetensors folder, or a Hugging Face name such as org/repo[@revision][:quant].";

async function kindOf(path: string): Promise<"folder" | "file" | undefined> {
  try {
    return (await stat(path)).isDirectory() ? "folder" : "file";
  } catch (error) {
    if (errnoOf(error) === "EACCES") throw error;
    return undefined;
  }
}

async function inFolder(folder: string, quant: string | undefined, type?: string): Promise<ModelSource> {
  const { kind, path } = await modelInFolder(folder, quant ?? type);
  return kind === "gguf" ? { kind, path } : { kind, path: await realpath(path), quant };
}

/**
 * What MODEL names. A path that exists wins over a name on the hub, and a mistyped path never reaches the hub.
 * `type` picks among the GGUFs of a folder whose name has none.
 */
export async function locateModel(spec: string, type?: string): Promise<ModelSource> {
  if (spec.trim() === "") throw new TitanError("invalid_input", "the model's name is empty", { hint: FORMS });
  const path = resolve(expandHome(spec));
  const kind = await kindOf(path);
  if (kind === "folder") return inFolder(path, undefined, type);
  if (kind === "file")
    return /\.safetensors$/i.test(path) ? inFolder(dirname(path), undefined) : { kind: "gguf", path };
  const [, folder, quant] = /^(.+):([\w-]+)$/.exec(path) ?? [];
  if (folder && (await kindOf(folder)) === "folder") return inFolder(folder, quant);

  const name = parseHubName(spec);
  if (name && namesHub(spec)) return { kind: "hub", name };
  const couldBeRepo = name && !/\.(gguf|safetensors)$/i.test(name.repo);
  if (couldBeRepo && (await kindOf(dirname(name.repo))) !== "folder") return { kind: "hub", name };
  throw new TitanError("not_found", `the model ${spec} does not exist: there is no such file or folder`, {
    hint: `Check the path. ${couldBeRepo ? `For the model of that name on the hub, write hf.co/${spec}.` : FORMS}`,
  });
}
