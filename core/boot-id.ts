import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";

let id: string | undefined;

/** The random id that the kernel draws as it starts. Containers on one machine have the same one. */
export function bootId(): string {
  id ??=
    process.platform === "darwin"
      ? execFileSync("/usr/sbin/sysctl", ["-n", "kern.bootsessionuuid"], { encoding: "utf8", timeout: 10_000 })
      : readFileSync("/proc/sys/kernel/random/boot_id", "utf8");
  return id.trim();
}
