import type { EventEmitter } from "node:events";
import { networkInterfaces } from "node:os";
import { Bonjour, type ServiceConfig } from "bonjour-service";

/** Workers announce `_titan._tcp`. */
export const SERVICE_TYPE = "titan";
export const ANNOUNCEMENT_VERSION = "1";

/** A worker's TXT record. Anyone on the network can send one, so it is only ever a suggestion. */
export interface AnnouncedText {
  v: string;
  id: string;
  name: string;
  hostname: string;
  titan: string;
  cluster: string;
  /** Present if the worker listens on this address alone. */
  address?: string;
}

/** The IPv4 addresses of each interface that is up, loopback aside. */
export function lanInterfaces(): { name: string; addresses: [string, ...string[]] }[] {
  return Object.entries(networkInterfaces()).flatMap(([name, entries = []]) => {
    const [first, ...rest] = entries.filter((entry) => entry.family === "IPv4" && !entry.internal);
    return first ? [{ name, addresses: [first.address, ...rest.map(({ address }) => address)] }] : [];
  });
}

interface MulticastSocket extends EventEmitter {
  query(name: string, type: "PTR", sent: (error?: Error | null) => void): void;
}

export interface Mdns {
  bonjour: Bonjour;
  /** Unlike a browser's own query, this one tells whether it left the machine. */
  query(type: string): Promise<void>;
}

/** One Bonjour sends on one interface, so each interface gets its own. Its errors go to `onError`, never thrown. */
export function openMdns(interfaceAddress: string, onError: (error: unknown) => void): Mdns {
  // A socket bound to a unicast address would receive no multicast.
  const options = { interface: interfaceAddress, bind: "0.0.0.0" } as Partial<ServiceConfig>;
  const bonjour = new Bonjour(options, onError);
  const socket = (bonjour as unknown as { server: { mdns: MulticastSocket } }).server.mdns;
  socket.on("error", onError);
  const query = (type: string): Promise<void> =>
    new Promise((resolve, reject) =>
      socket.query(`_${type}._tcp.local`, "PTR", (error) => (error ? reject(error) : resolve())),
    );
  return { bonjour, query };
}
