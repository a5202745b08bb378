import { createRequire } from "node:module";
import { availableParallelism } from "node:os";
import { dirname, join } from "node:path";
import { packageRoot } from "../../core/paths.js";
import { buildDir, runtimeDir } from "../locations.js";
import { installGpuLibraries } from "./gpu-libraries.js";
import { installLibraries, llamaSource } from "./llama.js";
import { runTool } from "./tool.js";

const require = createRequire(import.meta.url);

/** CMake's files and the objects. Only a later build needs them. */
export const objectsDir: string = join(buildDir, "cmake");

/** Fills `runtimeDir` with llama.cpp's libraries and the addon. */
export function buildEngine(): void {
  const libraries = installLibraries();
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
    ...["--log-level", "error", "--parallel", process.env.CMAKE_BUILD_PARALLEL_LEVEL || String(availableParallelism())],
    ...Object.entries(variables).map(([name, value]) => `--CD${name}=${value}`),
  ]);
}
