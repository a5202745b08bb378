import type { AnyAuthMethod, Prompt } from "ssh2";
import type { SshHost } from "../../coordinator/cluster/ssh-config.js";
import { TitanError } from "../../core/errors.js";
import type { Dialog } from "./dialog.js";
import { identitiesFor, unlockKey } from "./identities.js";

const PASSWORD_TRIES = 3;

/** Runs a question with the connection's clock stopped. */
export type Pause = <T>(question: Promise<T>) => Promise<T>;

/** One login's attempts, in ssh's order: key files, the agent, locked keys, and then what needs typing. */
export class Authentication {
  /** The methods that the server takes. */
  offered: string[] = [];
  /** The last password sent. After a login, that is the right one. */
  password: string | undefined;
  readonly #host: SshHost;
  readonly #dialog: Dialog;
  readonly #pause: Pause;
  readonly #sent: string[] = [];
  #lockedFiles: string[] = [];

  constructor(host: SshHost, dialog: Dialog, pause: Pause) {
    this.#host = host;
    this.#dialog = dialog;
    this.#pause = pause;
  }

  async *methods(withKeys: boolean, fail: (error: unknown) => void): AsyncGenerator<AnyAuthMethod, void> {
    const username = this.#host.user;
    yield { type: "none", username };
    if (withKeys && this.offered.includes("publickey")) yield* this.#keys(username);
    for (let tries = 0; this.#dialog.interactive && tries < PASSWORD_TRIES; tries++) {
      if (this.offered.includes("keyboard-interactive")) {
        let asked = false;
        yield {
          type: "keyboard-interactive",
          username,
          prompt: (_name, _instructions, _language, prompts, finish) => {
            asked = true;
            this.#answer(prompts).then(finish, fail);
          },
        };
        if (asked) continue;
      }
      if (this.offered.includes("password")) yield { type: "password", username, password: await this.#nextPassword() };
    }
  }

  refusal(): TitanError {
    const { user, alias } = this.#host;
    const hints = [`Check the user name, and that \`ssh ${user}@${alias}\` works.`];
    if (!this.#dialog.interactive) {
      if (this.#lockedFiles[0]) hints.push(`${this.#lockedFiles[0]} needs a passphrase: load it with ssh-add.`);
      if (this.offered.some((method) => method === "password" || method === "keyboard-interactive")) {
        hints.push("To log in with a password, run `titan up` on a terminal.");
      }
    }
    const message = `${user}@${alias}: Permission denied (${this.offered.join(",")})`;
    return new TitanError("permission_denied", message, { hint: hints.join(" ") });
  }

  async *#keys(username: string): AsyncGenerator<AnyAuthMethod, void> {
    const { usable, locked, agent } = identitiesFor(this.#host);
    this.#lockedFiles = locked;
    for (const key of usable) yield { type: "publickey", username, key };
    if (agent) yield { type: "agent", username, agent };
    for (const path of locked) {
      const key = await this.#pause(unlockKey(path, this.#dialog));
      if (key) yield { type: "publickey", username, key };
    }
  }

  async #nextPassword(): Promise<string> {
    this.password = await this.#pause(this.#dialog.password(this.#host.user, this.#host.alias, this.#sent));
    if (this.password === undefined) throw this.refusal();
    this.#sent.push(this.password);
    return this.password;
  }

  /** macOS asks for the password this way. Other questions, such as one-time codes, are passed on as they are. */
  async #answer(prompts: Prompt[]): Promise<string[]> {
    const answers: string[] = [];
    for (const { prompt, echo } of prompts) {
      const askAsIs = (): Promise<string | undefined> =>
        this.#dialog.turn(async (terminal) => terminal?.ask(`(${this.#host.alias}) ${prompt}`, { secret: !echo }));
      const isPassword = !echo && /^\W*(\(.*\) *)?password/i.test(prompt);
      answers.push((await (isPassword ? this.#nextPassword() : this.#pause(askAsIs()))) ?? "");
    }
    return answers;
  }
}
