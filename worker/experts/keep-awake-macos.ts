import { spawn } from "node:child_process";

/** Keeps the Mac from idle sleep until the returned function is called, or this process ends. */
export function keepMacAwake(): () => void {
  const child = spawn("/usr/bin/caffeinate", ["-i", "-w", String(process.pid)], { stdio: "ignore" });
  child.on("error", () => {}).unref();
  return () => void child.kill();
}
