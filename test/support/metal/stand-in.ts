import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { GiB } from "../../../core/units.js";
import { cached } from "../../../native/build-tools/cache.js";
import { llamaSource } from "../../../native/build-tools/llama.js";
import { runTool } from "../../../native/build-tools/tool.js";
import { runtimeDir } from "../../../native/locations.js";
import { scratchDir } from "../scratch.js";

const SOURCE = fileURLToPath(new URL("stand-in.cpp", import.meta.url));

/** A Mac has the real one. */
export const canStandIn = process.platform === "linux";

function library() {
  const key = createHash("sha256").update(readFileSync(SOURCE)).digest("hex").slice(0, 12);
  return cached(`metal-stand-in-${key}.so`, (scratch) => {
    const ggml = join(llamaSource(), "ggml");
    const includes = ["include", "src", "src/ggml-metal"].map((folder) => `-I${join(ggml, folder)}`);
    const reordering = ["common", "fusion"].map((name) => join(ggml, "src", "ggml-metal", `ggml-metal-${name}.cpp`));
    // Node loads an addon's libraries out of others' sight, so the stand-in names the two that it calls.
    const linked = readdirSync(runtimeDir).filter((name) => /^libggml(-base)?\./.test(name));
    const flags = ["-std=c++20", "-shared", "-fPIC", "-fvisibility=hidden", "-Wl,--no-undefined", ...includes];
    const made = join(scratch, "stand-in.so");
    runTool("c++", [...flags, SOURCE, ...reordering, ...linked.map((name) => join(runtimeDir, name)), "-o", made]);
    return made;
  });
}

/**
 * Processes with this `env` find a stand-in for Metal, which may hold `limitBytes`. A `fault` is "no-device" (macOS gives
 * no GPU), "no-mapping" (Metal refuses to wrap memory) or "virtual" (a virtual Mac's GPU, which cannot multiply).
 */
export function metalStandIn({ limitBytes = 16 * GiB, fault = "" } = {}) {
  const folder = scratchDir();
  const path = (kind, pid) => join(folder, `${kind}.${pid}`);
  const notes = (kind) =>
    readdirSync(folder).flatMap((name) =>
      name.startsWith(`${kind}.`) ? readFileSync(join(folder, name), "utf8") : [],
    );
  return {
    env: {
      GGML_BACKEND_PATH: library(),
      STAND_IN_NOTES: folder,
      STAND_IN_LIMIT: String(limitBytes),
      STAND_IN_FAULT: fault,
    },
    /** For each process that loaded it, the seconds for which ggml would keep its memory wired. */
    loads: () => notes("loaded").map(Number),
    /** For each process that aborted as it exited, its live buffers. */
    aborts: () => notes("aborted").map(Number),
    /** Lets `after` more of a process's graphs succeed, and fails the next `count`. */
    fail(pid, { after = 0, count = 1 } = {}) {
      writeFileSync(path("draft", pid), `${after} ${count}`);
      renameSync(path("draft", pid), path("fail", pid));
    },
    failures: (pid) => (existsSync(path("failed", pid)) ? readFileSync(path("failed", pid)).length : 0),
  };
}
