import { existsSync, readdirSync } from "node:fs";
import { join, resolve } from "node:path";
import { TitanError } from "../../core/errors.js";
import { packageRoot } from "../../core/paths.js";
import { isEngineBuilt, runtimeDir } from "../../native/locations.js";
import { layOutPackages } from "./module-layout.js";

const SOURCE_FOLDERS = ["core", "proto", "worker", "models", "coordinator", "lab", "deploy", "library", "cli"];
/** What `bench`, `quality` and `tune` read on a `coordinator.host`. */
const DATA_FOLDERS = ["workloads", "corpora"];

/** Types, source maps, manuals, and optional addons that were compiled for this machine's Node. */
const NEVER_LOADED = /(?<!licen[cs]e)\.(map|[cm]?ts|md|o|node|tmp)$/i;

/** At the top of a package, these hold a third of all the files. */
const PACKAGE_EXTRAS = /^(tests?|examples?|benchmarks?|docs|\.github)\//;

const GPU_LIBRARY = /^libggml-(cuda|vulkan)\./;

/** `folder` is absolute, or relative to Titan's. A package's own node_modules is left to the walk of dependencies. */
function filesUnder(folder: string): string[] {
  return readdirSync(resolve(packageRoot, folder), { withFileTypes: true }).flatMap((entry) => {
    if (entry.name === "node_modules" || entry.name === ".DS_Store") return [];
    if (entry.isDirectory()) return filesUnder(join(folder, entry.name));
    return NEVER_LOADED.test(entry.name) ? [] : [join(folder, entry.name)];
  });
}

function notBuilt(what: string, hint: string): TitanError {
  return new TitanError("not_found", `${what} is not built in ${packageRoot}`, { hint });
}

/** The compiled program, and the files beside its source that it reads. */
export function programFiles(): string[] {
  const isThere = (folder: string): boolean => existsSync(join(packageRoot, folder));
  if (!isThere("dist")) throw notBuilt("Titan", "Run `npm ci && npm run build` there.");
  return [
    "package.json",
    "LICENSE",
    ...["dist", ...SOURCE_FOLDERS, ...DATA_FOLDERS].filter(isThere).flatMap(filesUnder),
  ];
}

/** The files of the packages that run: each one's path on a worker, and where it is on this machine. */
export function moduleSources(): Map<string, string> {
  const sources = new Map<string, string>();
  for (const [place, folder] of layOutPackages(packageRoot)) {
    for (const file of filesUnder(folder)) {
      const inside = file.slice(folder.length + 1);
      if (!PACKAGE_EXTRAS.test(inside)) sources.set(join(place, inside), file);
    }
  }
  return sources;
}

/** The addon and its libraries, relative to their folder. A GPU's library is left out unless `gpus` names it. */
export function engineFiles(gpus: readonly string[]): { files: string[]; gpus: string[] } {
  if (!isEngineBuilt()) throw notBuilt("the engine", "Run `titan build`.");
  const gpuOf = (name: string): string[] => GPU_LIBRARY.exec(name)?.slice(1) ?? [];
  const files = readdirSync(runtimeDir).filter(
    (name) => !name.endsWith(".tmp") && gpuOf(name).every((gpu) => gpus.includes(gpu)),
  );
  return { files, gpus: files.flatMap(gpuOf) };
}
