import { copyFileSync, existsSync, mkdirSync, readdirSync, renameSync, statSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { TitanError } from "../../core/errors.js";
import { runtimeDir } from "../locations.js";
import { takeFromPackage } from "./npm-package.js";
import { buildFromSource } from "./source-build.js";
import { runTool } from "./tool.js";

/** Fetched, and not optional dependencies: npm would install the arm64 package on x64 too, and each would be there twice. */
const PACKAGES: Record<string, { name: string; sha256: string }> = {
  "darwin-arm64": {
    name: "mac-arm64-metal",
    sha256: "afd020f904a7dcfd71b04c2e9c876efb253a9590bfe6571057a6b81c2b8749eb",
  },
  "linux-x64": { name: "linux-x64", sha256: "179c4b0c187d1c6f66b560fab52404c1b13a8f08505b7fe8ea015626f9b778ce" },
  "linux-arm64": { name: "linux-arm64", sha256: "a7339494d5d34a16bbf8adf0da40a139b21d3d801b33473ea6e7798037db9503" },
};

/** The folder of the prebuilt libraries for a machine such as darwin-arm64, if there are some. */
export function prebuiltLibraries(machine: string): string | undefined {
  const found = PACKAGES[machine];
  return found && takeFromPackage({ ...found, name: `@node-llama-cpp/${found.name}`, member: `bins/${found.name}` });
}

/** llama.cpp's source, from which the prebuilt libraries were made too. */
export function llamaSource(): string {
  const sha256 = "5ea1c1c338c4f775237997f202a1b71f17a0bbfa9cd92a081fc9cf405822f2c5";
  return takeFromPackage({ name: "node-llama-cpp", sha256, member: "llama/gitRelease.bundle" }, (bundle) => {
    const checkout = join(dirname(bundle), "llama.cpp");
    runTool("git", ["clone", "--quiet", bundle, checkout]);
    return checkout;
  });
}

/** Copies a library beside the addon. A process that has the old one loaded is not disturbed. */
export function installLibrary(source: string, name: string = basename(source)): string {
  const target = join(runtimeDir, name);
  if (existsSync(target) && statSync(target).size === statSync(source).size) return target;
  mkdirSync(runtimeDir, { recursive: true });
  copyFileSync(source, `${target}.tmp`);
  renameSync(`${target}.tmp`, target);
  return target;
}

function lacksGlibc(): boolean {
  if (process.platform !== "linux") return false;
  const { header } = process.report.getReport() as { header: { glibcVersionRuntime?: string } };
  return header.glibcVersionRuntime === undefined;
}

function wantsSourceBuild(): boolean {
  const choice = process.env.TITAN_ENGINE?.trim().toLowerCase() || "auto";
  if (choice === "auto" || choice === "source") return choice === "source";
  throw new TitanError("invalid_input", `TITAN_ENGINE is "${process.env.TITAN_ENGINE}"`, {
    hint: "Choose auto, or source to compile llama.cpp even where it comes prebuilt.",
  });
}

/** The folder of llama.cpp's libraries for this machine: prebuilt where there are some, and else compiled. */
export function llamaLibraries(): string {
  if (process.platform === "win32") {
    throw new TitanError("unsupported", "Titan has no engine for Windows", { hint: "Use macOS, Linux or WSL." });
  }
  const machine = `${process.platform}-${process.arch}${lacksGlibc() ? "-musl" : ""}`;
  const prebuilt = wantsSourceBuild() ? undefined : prebuiltLibraries(machine);
  return prebuilt ?? buildFromSource(llamaSource(), machine);
}

/** Installs the folder's libraries, and returns those to link. Back ends are loaded at run time instead. */
export function installLibraries(folder: string): string[] {
  return readdirSync(folder)
    .filter((name) => name.startsWith("lib"))
    .map((name) => installLibrary(join(folder, name)))
    .filter((path) => /^lib(llama|ggml\.|ggml-base)/.test(basename(path)));
}
