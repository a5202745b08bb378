import { TitanError } from "../../core/errors.js";
import type { Installation } from "../host/installation.js";
import type { Dialog } from "../ssh/dialog.js";
import { launchAgent, launchDaemon } from "./launchd-macos.js";
import { supervisedProcess } from "./process.js";
import type { Service, ServiceKind } from "./service.js";
import { systemdUserUnit } from "./systemd.js";

/** The best first. */
const servicesFor = ({ machine }: Installation): Service[] =>
  machine.os === "darwin" ? [launchDaemon, launchAgent, supervisedProcess] : [systemdUserUnit, supervisedProcess];

const named = (host: Installation, kind: string): Service | undefined =>
  servicesFor(host).find((service) => service.kind === kind);

async function choose(host: Installation, dialog: Dialog, wanted: ServiceKind | undefined): Promise<Service> {
  let obstacle: string | undefined = "it is for another operating system";
  for (const service of servicesFor(host).filter(({ kind }) => kind === (wanted ?? kind))) {
    obstacle = await service.obstacle(host, dialog);
    if (!obstacle) return service;
  }
  throw new TitanError("unsupported", `cannot use ${wanted}: ${obstacle}`, { hint: "Leave out --service." });
}

/** Stops the worker for good. `installed` is the kind that the machine's state names. */
export async function stopService(host: Installation, dialog: Dialog, installed: string): Promise<void> {
  await named(host, installed)?.remove(host, dialog);
  await host.run(
    "stop the worker",
    `rm -f "$root/service"; for name in supervisor worker trimmer; do end_process "$root/run/$name"; done`,
  );
}

/** Starts the current release. The kind of service that is installed stays, unless another is `wanted`. */
export async function startService(
  host: Installation,
  dialog: Dialog,
  installed: string,
  wanted?: ServiceKind,
): Promise<void> {
  if (installed === (wanted ?? installed) && (await named(host, installed)?.restart(host))) return;
  const service = await choose(host, dialog, wanted);
  if (installed) await stopService(host, dialog, installed);
  const note = (returns: string): Promise<string> =>
    host.run("record the service", `echo ${service.kind} ${returns} | replace "$root/service"`);
  // Noted first, so that `titan down` finds a service whose installation was cut short.
  await note("never");
  await note(await service.install(host, dialog));
}

/** What to tell the user about a reboot, if anything. */
export function rebootWarning(os: string, returns: string): { problem: string; fix: string } | undefined {
  if (returns === "boot") return undefined;
  const problem = `the worker will not survive a reboot${returns === "login" ? " until its user logs in" : ""}`;
  return os === "darwin"
    ? { problem, fix: "To start it at boot, run `titan up --service launchd-daemon` on a terminal; that needs sudo." }
    : {
        problem,
        fix: "Install cron there, or run `sudo loginctl enable-linger USER`; then `titan down` and `titan up`.",
      };
}
