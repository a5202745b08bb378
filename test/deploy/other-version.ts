import { cpSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { packageRoot } from "../../core/paths.js";
import { scratchDir } from "../support/scratch.js";

/** A copy of this build with another version number. `on(machine).titan(args)` runs it. */
export function otherVersion(version) {
  const root = scratchDir();
  for (const name of [
    "dist",
    "core",
    "proto",
    "worker",
    "models",
    "coordinator",
    "lab",
    "deploy",
    "library",
    "cli",
    "LICENSE",
  ]) {
    cpSync(join(packageRoot, name), join(root, name), { recursive: true });
  }
  mkdirSync(join(root, "native"));
  for (const name of ["node_modules", "native/build"]) symlinkSync(join(packageRoot, name), join(root, name));
  const manifest = JSON.parse(readFileSync(join(packageRoot, "package.json"), "utf8"));
  writeFileSync(join(root, "package.json"), JSON.stringify({ ...manifest, version }));
  return {
    root,
    on: (machine) => ({ titan: (args) => machine.run([process.execPath, join(root, "dist/cli/main.js"), ...args]) }),
  };
}
