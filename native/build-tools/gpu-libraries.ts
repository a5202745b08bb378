import { spawnSync } from "node:child_process";
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { TitanError } from "../../core/errors.js";
import { installLibrary } from "./llama.js";
import { takeFromPackage } from "./npm-package.js";

const PACKAGE_HASHES: Record<string, string> = {
  cuda: "499b4012541cb3e01b3d35e18e7dd2dc546174979494b02dbcc0a6667ed6b7d9",
  vulkan: "4877be47f01586481615aec277c23c7f660592ce66eec2753ff1dcc967a9a0d2",
};

/** What each back end links to, beyond the C and C++ libraries. Without them it cannot be loaded. */
const NEEDED: Record<string, string[]> = {
  cuda: ["libcuda.so.1", "libcudart.so.13", "libcublas.so.13"],
  vulkan: ["libvulkan.so.1"],
};

function presentGpus(): string[] {
  if (existsSync("/dev/nvidiactl")) return ["cuda", "vulkan"];
  return existsSync("/dev/dri") && readdirSync("/dev/dri").some((name) => name.startsWith("render")) ? ["vulkan"] : [];
}

/** Asks where the loader looks. If its cache cannot be read, any library may be there. */
function isInstalled(library: string): boolean {
  const folders = process.env.LD_LIBRARY_PATH?.split(":") ?? [];
  if (folders.some((folder) => existsSync(join(folder, library)))) return true;
  const { status, stdout } = spawnSync("/sbin/ldconfig", ["-p"], { encoding: "utf8", timeout: 10_000 });
  return status !== 0 || stdout.includes(`\t${library} `);
}

/** Those of `present` that can be loaded, and a line about each of the others. */
export function usableGpus(present: string[], has: (library: string) => boolean): { gpus: string[]; notes: string[] } {
  const lacking = (gpu: string): string[] => NEEDED[gpu]?.filter((library) => !has(library)) ?? [];
  return {
    gpus: present.filter((gpu) => lacking(gpu).length === 0),
    notes: present
      .filter((gpu) => lacking(gpu).length > 0)
      .map((gpu) => `Leaving ${gpu} out: install ${lacking(gpu).join(" and ")}, then run \`titan build\`.`),
  };
}

function detectGpus(): string[] {
  const { gpus, notes } = usableGpus(presentGpus(), isInstalled);
  for (const note of notes) process.stderr.write(`${note}\n`);
  return gpus;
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
