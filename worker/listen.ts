import { networkInterfaces } from "node:os";
import type { Server } from "@grpc/grpc-js";
import { TitanError } from "../core/errors.js";
import { hasWorkerKeys, serverCredentials } from "../proto/credentials.js";
import { hostOf, joinHostPort } from "../proto/host-port.js";

export interface Listening {
  host: string;
  port: number;
}

/** The addresses at which a server bound to `host` can be dialled. Link-local IPv6 needs the dialler's own zone. */
export function addressesOf(host: string): string[] {
  if (host !== "::" && host !== "0.0.0.0") return [host];
  return Object.values(networkInterfaces())
    .flatMap((addresses) => addresses ?? [])
    .filter(({ internal, family, scopeid }) => !internal && (family === "IPv4" || (host === "::" && !scopeid)))
    .map(({ address }) => address);
}

function bind(server: Server, host: string, port: number): Promise<Listening> {
  return new Promise((resolve, reject) => {
    server.bindAsync(joinHostPort(host, port), serverCredentials(host), (error, bound) => {
      if (!error) return resolve({ host, port: bound });
      const taken = error.message.includes("EADDRINUSE");
      const reason = taken
        ? "the port is in use"
        : (/\b[a-z]+ (E[A-Z_]+:?[^\]]*)/.exec(error.message)?.[1] ?? error.message);
      const hint = taken
        ? "A worker may be running already: see `titan status`. Else choose another --port."
        : "Give --host an address of this machine, and --port a number above 1023.";
      reject(new TitanError("unavailable", `cannot listen on ${joinHostPort(host, port)}: ${reason}`, { hint }));
    });
  });
}

/** Without a host: every interface if there are keys, else loopback. Without keys, any other host is refused. */
export async function listen(server: Server, host: string | undefined, port: number): Promise<Listening> {
  if (host !== undefined) return bind(server, hostOf(host), port);
  if (!hasWorkerKeys()) return bind(server, "127.0.0.1", port);
  // The second try is for machines with IPv6 turned off.
  return bind(server, "::", port).catch(() => bind(server, "0.0.0.0", port));
}
