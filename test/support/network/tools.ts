import { execFile, spawn } from "node:child_process";
import { closeSync, existsSync, openSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

export const SYSTEM_FOLDERS = ["/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/** The system's tools are found even where the caller's PATH lacks sbin. */
export const toolEnv = () => ({ ...process.env, PATH: [process.env.PATH, ...SYSTEM_FOLDERS].join(":") });

export const besideThis = (name) => fileURLToPath(new URL(name, import.meta.url));

export const findTool = (name) => SYSTEM_FOLDERS.map((folder) => join(folder, name)).find(existsSync);

/** Runs a tool to its end and returns its output. Throws if it fails. */
export async function tool(command, ...args) {
  const options = { env: toolEnv(), timeout: 60_000, killSignal: "SIGKILL" };
  return (await promisify(execFile)(command, args.map(String), options)).stdout;
}

/** Runs `ip` commands inside a namespace. */
export async function ip(namespace, ...commands) {
  for (const command of commands) await tool("ip", "-n", namespace, ...command.split(" "));
}

/** Starts a process that may outlive this one. It ends when its network is taken down. */
export function daemon([command, ...args], logPath) {
  const log = openSync(logPath, "a");
  const child = spawn(command, args.map(String), { env: toolEnv(), detached: true, stdio: ["ignore", log, log] });
  closeSync(log);
  child.unref();
  return child;
}

/** Polls until `check` gives something truthy, and returns that. A throw counts as not yet. */
export async function until(what, check, timeoutMs = 30_000) {
  const deadline = performance.now() + timeoutMs;
  let cause;
  while (performance.now() < deadline) {
    try {
      const value = await check();
      if (value) return value;
    } catch (error) {
      cause = error;
    }
    await sleep(25);
  }
  throw new Error(`gave up waiting for ${what}`, { cause });
}
