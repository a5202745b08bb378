import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const parent = dirname(dirname(fileURLToPath(import.meta.url)));

/** The folder with Titan's package.json, whether this file runs from the source tree or from dist/. */
export const packageRoot: string = existsSync(join(parent, "package.json")) ? parent : dirname(parent);

/** A working tree with the sources, as opposed to an installed package or a worker's copy. */
export const isCheckout: boolean = existsSync(join(packageRoot, "tsconfig.json"));

/** The script that `titan` runs, for starting child processes. */
export const cliScript: string = join(packageRoot, "dist", "cli", "main.js");

export const titanVersion: string = JSON.parse(readFileSync(join(packageRoot, "package.json"), "utf8")).version;

export function expandHome(path: string): string {
  return path === "~" || path.startsWith("~/") ? join(homedir(), path.slice(1)) : path;
}

/** A path under Titan's state folder. */
export function titanHome(...segments: string[]): string {
  return resolve(expandHome(process.env.TITAN_HOME || "~/.titan"), ...segments);
}
