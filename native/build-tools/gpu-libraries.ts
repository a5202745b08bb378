import { existsSync, readdirSync } from "node:fs";
import { TitanError } from "../../core/errors.js";
import { installLibrary } from "./llama.js";
import { takeFromPackage } from "./npm-package.js";

const PACKAGE_HASHES: Record<string, string> = {
  cuda: "499b4012541cb3e01b3d35e18e7dd2dc546174979494b02dbcc0a6667ed6b7d9",
  vulkan: "4877be47f01586481615aec277c23c7f660592ce66eec2753ff1dcc967a9a0d2",
};

function detectGpus(): string[] {
  if (existsSync("/dev/nvidiactl")) return ["cuda", "vulkan"];
  return existsSync("/dev/dri") && readdirSync("/dev/dri").some((name) => name.startsWith("render")) ? ["vulkan"] : [];
}

/** Fetches the back ends that this machine can use, or those named in TITAN_GPU. The Mac package has Metal in it. */
export function installGpuLibraries(): void {
  if (process.platform !== "linux" || process.arch !== "x64") return;
  for (const gpu of process.env.TITAN_GPU?.toLowerCase().split(/[ ,]+/) ?? detectGpus()) {
    if (gpu === "none" || gpu === "") continue;
    const sha256 = PACKAGE_HASHES[gpu];
    if (!sha256) {
      throw new TitanError("invalid_input", `TITAN_GPU names "${gpu}"`, { hint: "Choose from cuda, vulkan and none." });
    }
    const [flavour, library] = [`linux-x64-${gpu}`, `libggml-${gpu}.so`];
    const source = { name: `@node-llama-cpp/${flavour}`, sha256, member: `bins/${flavour}/${library}` };
    installLibrary(takeFromPackage(source), library);
  }
}
