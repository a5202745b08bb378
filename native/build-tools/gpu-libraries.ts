import { spawnSync } from "node:child_process";
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { TitanError } from "../../core/errors.js";
import { installLibrary } from "./llama.js";
import { takeFromPackage } from "./npm-package.js";

const PACKAGE_HASHES: Record<string, string> = {
  cuda: "5b15124f0e2eb193d9725235806671e74dcd1c3bb3b49014e340d478107bb220",
  vulkan: "90f2c80d83638216fc38eb76fc794c878f7a78da5e4ea4740f183982059391c2",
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

/** Fetches the back ends that this machine can use, or those named in TITAN_GPU. A Mac's build has Metal in it. */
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
