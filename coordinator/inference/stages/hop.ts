import type { Clock } from "../../../core/clock.js";
import { toTitanError, withHint } from "../../../core/errors.js";
import { log } from "../../../core/log.js";
import type { Dialled__Output as Dialled } from "../../../proto/generated/titan/v1/Dialled.js";
import { checkPeerKeys, peerOf } from "../../cluster/peers.js";
import type { WorkerLink } from "../worker-link.js";

/** How long a load waits for two workers to find each other. They work meanwhile, through the coordinator. */
const DIAL_WAIT_MS = 1000;

/** The way from one worker's stage to the next one's. The workers keep it up: this tells them where, and the user how. */
export class Hop {
  /** As the sender last said. */
  isDirect = false;
  readonly #from: WorkerLink;
  readonly #to: WorkerLink;
  #warned = false;
  #onOutcome = (): void => {};

  constructor(from: WorkerLink, to: WorkerLink) {
    this.#from = from;
    this.#to = to;
  }

  /** Call it when either worker has come or gone. */
  async renew(clock: Clock): Promise<void> {
    const [from, to] = [this.#from, this.#to];
    this.isDirect = false;
    this.#onOutcome();
    if (!from.isOpen || !to.isOpen) return from.write({ next: {} });
    try {
      checkPeerKeys(from.worker, to.worker);
    } catch (thrown) {
      const { message, hint = "" } = toTitanError(thrown);
      return this.hear({ errorMessage: message, hint });
    }
    from.write({ next: peerOf(from.worker, to.worker) });
    await new Promise<void>((resolve) => {
      this.#onOutcome = resolve;
      clock.after(DIAL_WAIT_MS, resolve);
    });
  }

  hear({ errorMessage, hint }: Dialled): void {
    const rows = `rows from ${this.#from.worker.name} to ${this.#to.worker.name}`;
    this.isDirect = !errorMessage;
    this.#onOutcome();
    if (!this.#to.isOpen || this.#warned !== this.isDirect) return;
    this.#warned = !this.isDirect;
    if (this.isDirect) log.info(`${rows} go straight there again`);
    else log.warn(withHint(`${rows} go through the coordinator, which is slower: ${errorMessage}`, hint));
  }
}
