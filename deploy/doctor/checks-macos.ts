import { formatBytes, GiB, MiB } from "../../core/units.js";
import { defaultGpuLimitBytes } from "../../native/memory-macos.js";
import { quote } from "../ssh/quote.js";
import { type Finding, fail, ok, warn } from "./finding.js";

const FIREWALL = "/usr/libexec/ApplicationFirewall/socketfilterfw";

/** What macOS itself needs. */
const SYSTEM_BYTES = 6 * GiB;

/** None of these needs sudo. `node` is the binary that listens. */
export function macQueries(node: string): Record<string, string> {
  return {
    memory: "/usr/sbin/sysctl -n hw.memsize",
    gpu_limit: "/usr/sbin/sysctl -n iogpu.wired_limit_mb",
    firewall: `${FIREWALL} --getglobalstate`,
    block_all: `${FIREWALL} --getblockall`,
    node_rule: `${FIREWALL} --getappblocked ${quote(node)}`,
    filevault: "fdesetup status",
    power: "pmset -g",
  };
}

export interface Mac {
  answer(name: string): string;
  version: string;
  /** What Metal itself says, if Titan runs on the GPU there. */
  gpuLimitBytes?: number | undefined;
  /** For a worker. `answers` says whether the coordinator reached it. `budgetBytes` is as the cluster file has it. */
  worker?: { node: string; service: string; answers: boolean; budgetBytes: number } | undefined;
  /** For this machine: whether dialling a worker failed in the way that a denial does. */
  sawNoRoute?: boolean;
}

function gpuLimit({ answer, worker, gpuLimitBytes }: Mac): Finding {
  const totalBytes = Number(answer("memory"));
  const limitBytes = gpuLimitBytes || Number(answer("gpu_limit")) * MiB || defaultGpuLimitBytes(totalBytes);
  const safeBytes = totalBytes - SYSTEM_BYTES;
  const detail = `the GPU may use about ${formatBytes(limitBytes)} of ${formatBytes(totalBytes)}`;
  const raise = `sudo sysctl iogpu.wired_limit_mb=${Math.floor(safeBytes / MiB)} (it lasts until a reboot)`;
  if (worker && worker.budgetBytes > limitBytes) {
    const fix = `Lower its memory in the cluster file${safeBytes >= worker.budgetBytes ? `, or run there: ${raise}` : "."}`;
    return warn("GPU memory", `${detail}, less than the budget of ${formatBytes(worker.budgetBytes)}`, fix);
  }
  if (safeBytes - limitBytes < 4 * GiB) return ok("GPU memory", detail);
  return warn("GPU memory", detail, `If that Mac does nothing else, run there: ${raise}`);
}

function firewall({ answer, worker }: Mac): Finding[] {
  if (!worker) return [];
  if (!/State = [12]|is enabled/.test(answer("firewall"))) return [ok("firewall", "off")];
  if (worker.answers) return [ok("firewall", "on, and it lets the worker through")];
  if (/State = 2/.test(answer("firewall")) || /enabled|set to block all/i.test(answer("block_all"))) {
    return [fail("firewall", "it blocks all incoming connections", `Run there: sudo ${FIREWALL} --setblockall off`)];
  }
  const allow = `Run there: sudo ${FIREWALL} --add ${quote(worker.node)} --unblockapp ${quote(worker.node)}`;
  const blocked = /is blocked/.test(answer("node_rule"));
  return [
    blocked
      ? fail("firewall", "it blocks the worker", allow)
      : warn("firewall", "on, and it may block the worker", allow),
  ];
}

function fileVault({ answer, worker }: Mac): Finding[] {
  if (!worker) return [];
  if (!/is On/.test(answer("filevault"))) return [ok("FileVault", "off")];
  const fix = "Restart it with `sudo fdesetup authrestart`, or turn FileVault off in Privacy & Security.";
  return [warn("FileVault", "on, so after a reboot the worker waits until someone unlocks the disk", fix)];
}

/** macOS has no way to read this consent. Daemons and what ssh starts are exempt from it; agents are not. */
function localNetwork({ version, worker, sawNoRoute }: Mac): Finding {
  const pane = "System Settings > Privacy & Security > Local Network";
  if (Number.parseInt(version, 10) < 15) return ok("Local Network", "no consent is needed before macOS 15");
  if (sawNoRoute) {
    const detail = "a worker has no route, which is also how a denial looks";
    return warn("Local Network", detail, `Allow your terminal app in ${pane}, then open it again.`);
  }
  if (worker?.service !== "launchd-agent")
    return ok("Local Network", worker ? "no consent is needed" : "no sign of a denial");
  const fix = `Allow node in ${pane} there, or run \`titan up --service launchd-daemon\`.`;
  return warn("Local Network", "without consent it serves, but cannot be found after a change of address", fix);
}

function sleep({ answer }: Mac): Finding {
  const setting = (name: string): number =>
    Number(new RegExp(`(?:^|  )${name} +(\\d+)`).exec(answer("power"))?.[1] ?? 0);
  if (setting("lowpowermode") === 1)
    return warn("sleep", "Low Power Mode is on", "Run there: sudo pmset -a lowpowermode 0");
  if (setting("sleep") === 0) return ok("sleep", "it never sleeps");
  const detail = `it sleeps after ${setting("sleep")} min without work, and cannot answer then`;
  return warn("sleep", detail, "To keep it awake on mains power, run there: sudo pmset -c sleep 0");
}

export function macFindings(mac: Mac): Finding[] {
  const serves = !("sawNoRoute" in mac);
  return [gpuLimit(mac), ...firewall(mac), ...fileVault(mac), localNetwork(mac), ...(serves ? [sleep(mac)] : [])];
}
