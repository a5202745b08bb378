import { createHash } from "node:crypto";
import { join } from "node:path";
import { LLAMA_RELEASE } from "../locations.js";
import { cached } from "./cache.js";
import { parallelJobs, runTool, runToolAloud } from "./tool.js";

/** CMake's settings for llama.cpp. Those for a Mac are the ones of llama.cpp's own release. */
function sourceBuildSettings(platform: NodeJS.Platform): string[] {
  const forMac = { CMAKE_OSX_DEPLOYMENT_TARGET: "14.0", GGML_METAL: "ON", GGML_METAL_EMBED_LIBRARY: "ON" };
  return Object.entries({
    CMAKE_BUILD_TYPE: "Release",
    BUILD_SHARED_LIBS: "ON",
    // Workers get a copy of the folder, so the libraries have no links among them, find each other wherever it is,
    // and need neither this machine's processor nor a library that only this machine may have.
    CMAKE_PLATFORM_NO_VERSIONED_SONAME: "ON",
    CMAKE_BUILD_WITH_INSTALL_RPATH: "ON",
    CMAKE_INSTALL_RPATH: platform === "darwin" ? "@loader_path" : "$ORIGIN",
    GGML_NATIVE: "OFF",
    GGML_OPENMP: "OFF",
    LLAMA_OPENSSL: "OFF",
    // Back ends are loaded at run time, as the prebuilt ones are.
    GGML_BACKEND_DL: "ON",
    LLAMA_BUILD_COMMON: "ON",
    LLAMA_BUILD_APP: "OFF",
    LLAMA_BUILD_EXAMPLES: "OFF",
    LLAMA_BUILD_SERVER: "OFF",
    LLAMA_BUILD_TESTS: "OFF",
    LLAMA_BUILD_TOOLS: "OFF",
    LLAMA_ALL_WARNINGS: "OFF",
    ...(platform === "darwin" && forMac),
  }).map(([name, value]) => `-D${name}=${value}`);
}

/** Compiles llama.cpp for `machine`, which is this one, unless the cache has the result. Returns its folder. */
export function buildFromSource(source: string, machine: string): string {
  const settings = sourceBuildSettings(process.platform);
  const key = createHash("sha256").update(settings.join(" ")).digest("hex").slice(0, 8);
  return cached(`built-${machine}-${key}`, (scratch) => {
    process.stderr.write(`Compiling llama.cpp ${LLAMA_RELEASE} for ${machine}. Later builds use the result.\n`);
    runTool("cmake", ["-S", source, "-B", scratch, ...settings]);
    runToolAloud("cmake", ["--build", scratch, "--parallel", parallelJobs()]);
    return join(scratch, "bin");
  });
}
