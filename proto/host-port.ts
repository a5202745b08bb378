import { isIPv4, isIPv6 } from "node:net";

/** An address as gRPC takes it. */
export function joinHostPort(host: string, port: number): string {
  return isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
}

/** The host of `host`, `host:port`, `[v6]:port` or a bare IPv6 address. */
export function hostOf(address: string): string {
  return isIPv6(address) ? address : address.replace(/:\d+$/, "").replace(/^\[(.*)\]$/, "$1");
}

/** Judged by the text alone, with no look-up. Takes a host with or without a port. */
export function isLoopback(address: string): boolean {
  const host = hostOf(address).toLowerCase();
  const v4 = host.replace(/^::ffff:/, "");
  return host === "localhost" || host === "::1" || (isIPv4(v4) && v4.startsWith("127."));
}

/** The port of `host:port` or `[v6]:port`. */
export function portOf(address: string): number {
  return Number(address.slice(address.lastIndexOf(":") + 1));
}
