import type { Installation } from "../host/installation.js";
import type { Dialog } from "../ssh/dialog.js";

export const SERVICE_KINDS = ["launchd-daemon", "launchd-agent", "systemd", "process"] as const;
export type ServiceKind = (typeof SERVICE_KINDS)[number];

/** When the worker is back after a reboot. */
export type Returns = "boot" | "login" | "never";

/** One way to keep a worker running. Each runs `bin/service run`, so none changes with an upgrade. */
export interface Service {
  kind: ServiceKind;
  /** Why it cannot be used on this machine, or undefined if it can. It may ask the user. */
  obstacle(host: Installation, dialog: Dialog): Promise<string | undefined>;
  /** Sets it up and starts the worker. */
  install(host: Installation, dialog: Dialog): Promise<Returns>;
  /** Ends the worker and starts the current release. Returns false if the service has gone, and needs installing. */
  restart(host: Installation): Promise<boolean>;
  /** Undoes `install`. It is safe to repeat. */
  remove(host: Installation, dialog: Dialog): Promise<void>;
}

/** The worker's port, which tells apart the services of one machine. */
export const portOf = (host: Installation): string => host.folder.replace(/.*\//, "");

/** Whether a shell condition holds on the machine. */
export async function holds(host: Installation, condition: string): Promise<boolean> {
  return (await host.query({ holds: `if { ${condition}; } >/dev/null; then echo yes; fi` }))("holds") === "yes";
}
