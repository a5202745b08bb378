import { spawnSync } from "node:child_process";
import { accessSync, constants, existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { TitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { isCheckout, packageRoot } from "../../core/paths.js";
import { buildEngine, objectsDir } from "../../native/build-tools/build.js";

const PREREQUISITES_TIMEOUT_MS = 120_000;

function checkCanBuild(): void {
  const native = join(packageRoot, "native");
  if (!existsSync(join(native, "CMakeLists.txt"))) {
    throw new TitanError("unsupported", "this copy of Titan came from `titan up`, and has no sources", {
      hint: "Build on the machine that sent it, and run `titan up` there.",
    });
  }
  try {
    accessSync(native, constants.W_OK);
  } catch (cause) {
    throw new TitanError("permission_denied", `the engine is built in ${native}, which you may not write to`, {
      hint: "Run `titan build` as the user who installed Titan.",
      cause,
    });
  }
  const script = join(packageRoot, "cli", "install", "prerequisites.sh");
  if (spawnSync("/bin/sh", [script], { stdio: "inherit", timeout: PREREQUISITES_TIMEOUT_MS }).status === 0) return;
  throw new TitanError("unavailable", "the engine cannot be built without those", {
    hint:
      process.env.npm_lifecycle_event === "postinstall"
        ? "Install them and try again. Or install Titan's packed file with --ignore-scripts, and run `titan build` later."
        : "Install them, and run `titan build`.",
  });
}

/** Builds the engine where Titan is installed. Only a checkout keeps the objects, which outweigh all the rest. */
export function installEngine(): void {
  checkCanBuild();
  log.info("Building the engine (a few minutes)");
  try {
    buildEngine();
  } finally {
    if (!isCheckout) rmSync(objectsDir, { recursive: true, force: true });
  }
}
