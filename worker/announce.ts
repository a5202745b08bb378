import { randomBytes } from "node:crypto";
import { isIP } from "node:net";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import type { Bonjour } from "bonjour-service";
import { messageOf } from "../core/errors.js";
import type { NodeId } from "../core/ids.js";
import { log } from "../core/log.js";
import { titanVersion } from "../core/paths.js";
import { isLoopback } from "../proto/host-port.js";
import { clusterId, readKeyFile } from "../proto/key-files.js";
import { ANNOUNCEMENT_VERSION, type AnnouncedText, lanInterfaces, openMdns, SERVICE_TYPE } from "../proto/mdns.js";

/** Node has no event for a new lease or a cable plugged in. */
const INTERFACE_POLL_MS = 2000;
const GOODBYE_MS = 500;
/** A TXT entry holds 255 bytes, and a character takes up to 4. */
const MAX_NAME_CHARACTERS = 60;

export interface Announcement {
  /** Says goodbye to the network. */
  close(): Promise<void>;
}

const shorten = (text: string): string => [...text].slice(0, MAX_NAME_CHARACTERS).join("");

/**
 * Announces a worker that listens on `host`, on every interface that it serves, and follows their changes.
 * A worker on loopback opens no socket. A failure is logged and stops nothing: static addresses work without mDNS.
 */
export function announce(worker: { nodeId: NodeId; name: string; host: string; port: number }): Announcement {
  const keys = isLoopback(worker.host) ? undefined : readKeyFile("worker");
  if (!keys) return { close: async () => {} };
  const only = isIP(worker.host) && !["0.0.0.0", "::"].includes(worker.host) ? worker.host : undefined;
  const txt: AnnouncedText = {
    v: ANNOUNCEMENT_VERSION,
    id: worker.nodeId,
    name: shorten(worker.name),
    hostname: shorten(hostname()),
    titan: titanVersion,
    cluster: clusterId(keys),
    ...(only && { address: only }),
  };
  // Answering for the machine's own name would make macOS see a conflict and rename the machine.
  const name = `titan-${worker.nodeId.slice(0, 8)}-${randomBytes(4).toString("hex")}`;
  const service = { type: SERVICE_TYPE, name, host: `${name}.local`, port: worker.port, txt };
  let responders: Bonjour[] = [];
  let announced = "";
  let warned = false;

  const onError = (error: unknown): void => {
    log[warned ? "debug" : "warn"](
      `cannot announce this worker by mDNS (${messageOf(error)}); its address still works`,
    );
    warned = true;
  };
  const refresh = (): void => {
    try {
      const interfaces = lanInterfaces().filter(({ addresses }) => !only || addresses.includes(only));
      if (JSON.stringify(interfaces) === announced) return;
      announced = JSON.stringify(interfaces);
      for (const responder of responders) responder.destroy();
      responders = interfaces.map(({ addresses }) => openMdns(addresses[0], onError).bonjour);
      for (const responder of responders) responder.publish({ ...service, probe: false, disableIPv6: true });
    } catch (error) {
      onError(error);
    }
  };
  refresh();
  const timer = setInterval(refresh, INTERFACE_POLL_MS).unref();

  return {
    async close() {
      clearInterval(timer);
      const leaving = responders.splice(0);
      const goodbyes = leaving.map((responder) => new Promise((resolve) => responder.unpublishAll(resolve)));
      await Promise.race([Promise.all(goodbyes), sleep(GOODBYE_MS, undefined, { ref: false })]);
      for (const responder of leaving) responder.destroy();
    },
  };
}
