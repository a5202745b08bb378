import type { Duplex } from "node:stream";
import ssh2, { type AnyAuthMethod, type Client } from "ssh2";
import type { SshHost } from "../../coordinator/cluster/ssh-config.js";
import { messageOf, type TitanError } from "../../core/errors.js";
import { Authentication, type Pause } from "./authentication.js";
import type { Dialog } from "./dialog.js";
import { connectionFailure, timedOut } from "./failure.js";
import { hostKeyAlgorithms, verifyHostKey } from "./host-key.js";

/** A host that stops answering is given up after a minute. Replies queue behind an upload, so less would be rash. */
const KEEPALIVE = { keepaliveInterval: 10_000, keepaliveCountMax: 5 };
const MAX_ATTEMPTS = 3;

export interface Login {
  client: Client;
  /** Set if a password was needed. */
  password: string | undefined;
}

type Outcome = Login | { error: TitanError; retry?: "as before" | "without keys" };

function attempt(host: SshHost, socket: Duplex, dialog: Dialog, withKeys: boolean): Promise<Outcome> {
  return new Promise((resolve) => {
    const client = new ssh2.Client();
    let question: Promise<unknown> | undefined;
    let timer: NodeJS.Timeout | undefined;
    let over = false;
    const startClock = (): void => {
      if (!over) timer = setTimeout(() => fail(timedOut()), host.connectTimeoutMs);
    };
    const pause: Pause = (asked) => {
      clearTimeout(timer);
      question = asked;
      return asked.finally(() => {
        question = undefined;
        startClock();
      });
    };
    const fail = (cause: unknown): void => {
      if (over) return;
      over = true;
      clearTimeout(timer);
      socket.destroy();
      const error = connectionFailure(host, cause);
      // sshd hangs up on a user who is slow to answer, and on an agent with many keys.
      const keysUsedUp = withKeys && dialog.interactive && /too many authentication/i.test(messageOf(cause));
      if (!question) resolve(keysUsedUp ? { error, retry: "without keys" } : { error });
      question?.then(
        () => resolve({ error, retry: "as before" }),
        (refusal: unknown) => resolve({ error: connectionFailure(host, refusal) }),
      );
    };
    const authentication = new Authentication(host, dialog, pause);
    const methods = authentication.methods(withKeys, fail);
    client.on("error", (error) => error.level === "agent" || fail(error));
    client.on("close", () => fail(new Error("Connection closed by remote host")));
    client.on("ready", () => {
      over = true;
      clearTimeout(timer);
      resolve({ client, password: authentication.password });
    });
    startClock();
    client.connect({
      ...KEEPALIVE,
      sock: socket,
      username: host.user,
      readyTimeout: 0,
      algorithms: { serverHostKey: hostKeyAlgorithms(host) },
      hostVerifier: (key: Buffer, accept: (valid: boolean) => void): void => {
        pause(verifyHostKey(host, key, dialog)).then(() => socket.destroyed || accept(true), fail);
      },
      authHandler: (offered, _partial, next): void => {
        authentication.offered = offered ?? [];
        const proceed = ({ value }: IteratorResult<AnyAuthMethod, void>): void =>
          value && !over ? next(value) : fail(authentication.refusal());
        methods.next().then(proceed).catch(fail);
      },
    });
  });
}

/** Checks the host's key and logs in, within the host's ConnectTimeout. Time spent on questions does not count. */
export async function login(host: SshHost, dial: () => Promise<Duplex>, dialog: Dialog): Promise<Login> {
  let withKeys = true;
  for (let attempts = 1; ; attempts++) {
    const outcome = await attempt(host, await dial(), dialog, withKeys);
    if ("client" in outcome) return outcome;
    if (!outcome.retry || attempts === MAX_ATTEMPTS) throw outcome.error;
    withKeys &&= outcome.retry !== "without keys";
  }
}
