import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { packageRoot } from "../../core/paths.js";
import { buildDir, runtimeDir } from "../locations.js";
import { installGpuLibraries } from "./gpu-libraries.js";
import { installLibraries, llamaLibraries, llamaSource } from "./llama.js";
import { parallelJobs, runTool } from "./tool.js";

const require = createRequire(import.meta.url);

/** CMake's files and the objects. Only a later build needs them. */
export const objectsDir: string = join(buildDir, "cmake");

/** Libraries of two builds must not mix, and CMake remembers which it linked. So other libraries mean a fresh start. */
function clearUnlessFrom(folder: string): void {
  const stamp = join(buildDir, "libraries-from");
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === folder) return;
  for (const stale of [runtimeDir, objectsDir]) rmSync(stale, { recursive: true, force: true });
  mkdirSync(buildDir, { recursive: true });
  writeFileSync(stamp, folder);
}

/** Fills `runtimeDir` with llama.cpp's libraries and the addon. */
export function buildEngine(): void {
  const folder = llamaLibraries();
  clearUnlessFrom(folder);
  const libraries = installLibraries(folder);
  installGpuLibraries();
  const variables = {
    LLAMA_SOURCE: llamaSource(),
    LLAMA_LIBRARIES: libraries.join(";"),
    NODE_ADDON_API: dirname(require.resolve("node-addon-api")),
    RUNTIME_DIR: runtimeDir,
  };
  runTool(process.execPath, [
    require.resolve("cmake-js/bin/cmake-js"),
    "compile",
    ...["--directory", join(packageRoot, "native"), "--out", objectsDir],
    ...["--log-level", "error", "--parallel", parallelJobs()],
    ...Object.entries(variables).map(([name, value]) => `--CD${name}=${value}`),
  ]);
}
