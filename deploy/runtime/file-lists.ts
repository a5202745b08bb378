import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import { TitanError } from "../../core/errors.js";
import { packageRoot } from "../../core/paths.js";
import { runtimeDir } from "../../native/locations.js";

const SOURCE_FOLDERS = ["core", "proto", "worker", "coordinator", "deploy", "cli"];
/** What `bench`, `quality` and `tune` read on a `coordinator.host`. */
const DATA_FOLDERS = ["workloads", "corpora"];
const BUILD_ONLY = /^(cmake-js|node-addon-api|@types\/.*)$/;

/** Types, source maps, manuals, and optional addons that were compiled for this machine's Node. */
const NEVER_LOADED = /(?<!licen[cs]e)\.(map|[cm]?ts|md|o|node|tmp)$/i;

/** At the top of a package, these hold a third of all the files. */
const PACKAGE_EXTRAS = /^(tests?|examples?|benchmarks?|docs|\.github)\//;

const GPU_LIBRARY = /^libggml-(cuda|vulkan)\./;

/** Paths relative to Titan's folder. A package's own node_modules is left to the walk of dependencies. */
function filesUnder(folder: string): string[] {
  return readdirSync(join(packageRoot, folder), { withFileTypes: true }).flatMap((entry) => {
    if (entry.name === "node_modules" || entry.name === ".DS_Store") return [];
    if (entry.isDirectory()) return filesUnder(join(folder, entry.name));
    return NEVER_LOADED.test(entry.name) ? [] : [join(folder, entry.name)];
  });
}

function notBuilt(what: string): TitanError {
  return new TitanError("not_found", `${what} is missing from ${packageRoot}`, {
    hint: "Run `npm ci && npm run build` there.",
  });
}

/** The compiled program, and the files beside its source that it reads. */
export function programFiles(): string[] {
  if (!existsSync(join(packageRoot, "dist"))) throw notBuilt("dist");
  const data = DATA_FOLDERS.filter((folder) => existsSync(join(packageRoot, folder)));
  return ["package.json", "LICENSE", ...["dist", ...SOURCE_FOLDERS, ...data].flatMap(filesUnder)];
}

function findPackage(name: string, from: string): string {
  const folder = join(from, "node_modules", name);
  if (existsSync(join(packageRoot, folder))) return folder;
  if (from === ".") throw notBuilt(`the package ${name}`);
  return findPackage(name, dirname(from));
}

/** npm installs a package's peers too, unless they are optional. */
function requiredBy(folder: string): string[] {
  const manifest = JSON.parse(readFileSync(join(packageRoot, folder, "package.json"), "utf8"));
  const { dependencies = {}, peerDependencies = {}, peerDependenciesMeta = {} } = manifest;
  const peers = Object.keys(peerDependencies).filter((name) => !peerDependenciesMeta[name]?.optional);
  return [...Object.keys(dependencies), ...peers];
}

/** The packages that run. Optional ones, which include llama.cpp's, are not needed. */
export function moduleFiles(): string[] {
  const folders = new Set(["."]);
  for (const folder of folders) {
    for (const name of requiredBy(folder)) if (!BUILD_ONLY.test(name)) folders.add(findPackage(name, folder));
  }
  return [...folders]
    .slice(1)
    .flatMap((folder) => filesUnder(folder).filter((file) => !PACKAGE_EXTRAS.test(file.slice(folder.length + 1))));
}

/** The addon and its libraries, relative to their folder. A GPU's library is left out unless `gpus` names it. */
export function engineFiles(gpus: readonly string[]): { files: string[]; gpus: string[] } {
  if (!existsSync(join(runtimeDir, "titan.node")))
    throw notBuilt(relative(packageRoot, join(runtimeDir, "titan.node")));
  const gpuOf = (name: string): string[] => GPU_LIBRARY.exec(name)?.slice(1) ?? [];
  const files = readdirSync(runtimeDir).filter(
    (name) => !name.endsWith(".tmp") && gpuOf(name).every((gpu) => gpus.includes(gpu)),
  );
  return { files, gpus: files.flatMap(gpuOf) };
}
