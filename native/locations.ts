import { existsSync } from "node:fs";
import { join } from "node:path";
import { packageRoot } from "../core/paths.js";

/** The version of the @node-llama-cpp packages that carry llama.cpp, and the release inside them. */
export const LLAMA_PACKAGE_VERSION = "3.22.3";
export const LLAMA_RELEASE = "v0.9.0";

/** Nodes must agree on this: block descriptions use ggml's own type and activation numbers. */
export const ENGINE_BUILD = `llama.cpp-${LLAMA_RELEASE}/1`;

/** A sanitizer's build has a folder of its own: see docs/testing.md. */
export const buildDir: string = join(packageRoot, "native", "build", process.env.TITAN_SANITIZE ?? "");

/** The addon and every library that it loads. The folder is relocatable. */
export const runtimeDir: string = join(buildDir, "runtime");

/** False after an install whose scripts did not run. */
export function isEngineBuilt(): boolean {
  return existsSync(join(runtimeDir, "titan.node"));
}
