import type { SshHost } from "../../coordinator/cluster/ssh-config.js";
import { errnoOf, messageOf, TitanError } from "../../core/errors.js";

const REMOTE_LOGIN = "Turn on Remote Login there (System Settings > General > Sharing), or start sshd; check ssh_port.";
const AWAKE = "Check that the machine is on, awake and on this network.";
const CONSENT = "On macOS 15 and later, also allow this terminal under Privacy & Security > Local Network.";
const NAME = "Check the name in the cluster file, or give an address.";

/** In ssh's own words, which is what people search for. */
const REASONS: Record<string, [reason: string, hint: string]> = {
  ECONNREFUSED: ["Connection refused", REMOTE_LOGIN],
  ETIMEDOUT: ["Connection timed out", AWAKE],
  EHOSTDOWN: ["Host is down", AWAKE],
  EHOSTUNREACH: ["No route to host", `${AWAKE} ${CONSENT}`],
  ENETUNREACH: ["Network is unreachable", "Check this machine's network connection."],
  ECONNRESET: ["Connection reset by peer", "Check that this user may log in there, under Remote Login."],
  ENOTFOUND: ["Could not resolve hostname", NAME],
  EAI_AGAIN: ["Could not resolve hostname", NAME],
};

export function connectionFailure(host: SshHost, error: unknown): TitanError {
  if (error instanceof TitanError) return error;
  const [reason, hint] = REASONS[errnoOf(error) ?? ""] ?? [messageOf(error), `Check that \`ssh ${host.alias}\` works.`];
  const message = `ssh: connect to host ${host.hostName} port ${host.port}: ${reason}`;
  return new TitanError("unavailable", message, { hint, cause: error });
}

export const timedOut = (): Error => Object.assign(new Error("timed out"), { code: "ETIMEDOUT" });
