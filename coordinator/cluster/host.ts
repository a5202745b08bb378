import { isIPv6 } from "node:net";
import { TitanError } from "../../core/errors.js";

export interface HostSpec {
  /** A name, an address (IPv6 without brackets) or an ssh alias. */
  host: string;
  user?: string | undefined;
  port?: number | undefined;
}

/** Hosts and users end up in ssh's arguments, so none starts with a dash or holds a space or a shell's sign. */
const PLAIN_WORD = /^[\p{L}\p{N}_][\p{L}\p{M}\p{N}_.@+-]*$/u;

export function parseUser(text: string): string {
  if (PLAIN_WORD.test(text)) return text;
  throw new TitanError("invalid_input", `"${text}" is not a user name`, {
    hint: "Give the account's short name, as `whoami` prints it on that machine.",
  });
}

/** Reads `[user@]host[:port]`. An IPv6 address needs brackets only before a port. */
export function parseHost(text: string): HostSpec {
  const at = text.lastIndexOf("@");
  const user = at < 0 ? undefined : parseUser(text.slice(0, at));
  const address = text.slice(at + 1);
  if (isIPv6(address)) return { host: address, user };
  const [, bracketed, plain, digits] = /^(?:\[(.+)\]|([^:]+))(?::(\d+))?$/.exec(address) ?? [];
  const host = bracketed ?? plain ?? "";
  const port = digits === undefined ? undefined : Number(digits);
  const validHost = bracketed ? isIPv6(host) : PLAIN_WORD.test(host) && host.length <= 253;
  if (validHost && (port === undefined || (port >= 1 && port <= 65535))) return { host, user, port };
  throw new TitanError("invalid_input", `"${text}" is not a host`, {
    hint: "Write a name, an address or an ssh alias, such as studio.local, lab@192.0.2.7 or 192.0.2.7:7411.",
  });
}
