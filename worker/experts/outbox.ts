import type { Timer } from "../../core/clock.js";
import type { TitanError } from "../../core/errors.js";
import type { Handover } from "../../proto/generated/titan/v1/Handover.js";
import type { Peer__Output as Peer } from "../../proto/generated/titan/v1/Peer.js";
import type { ServeResponse } from "../../proto/generated/titan/v1/ServeResponse.js";
import type { HopStream } from "../peers/hand-over.js";
import type { ServiceContext } from "./service-context.js";

const FIRST_RETRY_MS = 500;
const MAX_RETRY_MS = 30_000;

type Numbered = Handover & { callId: number };

/** Takes a stage's rows to the next: straight there while that works, and else by way of the coordinator. */
export class Outbox {
  readonly #context: Pick<ServiceContext, "clock" | "dialHop">;
  readonly #ticket: string;
  readonly #toCoordinator: (response: ServeResponse) => void;
  /** Sent straight, and not known to have arrived. If the hop breaks they are sent again, so no step is lost. */
  readonly #unconfirmed: Numbered[] = [];
  #stream: HopStream | undefined;
  #isOpen = false;
  #retry: Timer | undefined;

  constructor(context: ServiceContext, ticket: string, toCoordinator: (response: ServeResponse) => void) {
    this.#context = context;
    this.#ticket = ticket;
    this.#toCoordinator = toCoordinator;
  }

  send(handover: Numbered): void {
    if (!this.#isOpen) {
      this.#toCoordinator({ handover });
      return;
    }
    this.#stream?.write(handover);
    this.#unconfirmed.push(handover);
  }

  confirmBefore(callId: number): void {
    while ((this.#unconfirmed[0]?.callId ?? callId) < callId) this.#unconfirmed.shift();
  }

  /** Dials the next stage, again and again if need be. */
  connect(peer: Peer, retryMs = FIRST_RETRY_MS): void {
    this.disconnect();
    if (!peer.instanceId) return;
    const onOpen = (): void => {
      this.#isOpen = true;
      this.#toCoordinator({ dialled: {} });
    };
    const onEnd = ({ message, hint }: TitanError): void => {
      const waitMs = this.#isOpen ? FIRST_RETRY_MS : retryMs;
      // A hop that breaks has mostly lost its worker, which the coordinator sees for itself.
      if (!this.#isOpen) this.#toCoordinator({ dialled: { errorMessage: message, hint } });
      this.disconnect();
      this.#retry = this.#context.clock.after(waitMs, () => this.connect(peer, Math.min(2 * waitMs, MAX_RETRY_MS)));
    };
    this.#stream = this.#context.dialHop(peer, this.#ticket, { onOpen, onEnd });
  }

  disconnect(): void {
    this.#retry?.cancel();
    this.#stream?.close();
    [this.#stream, this.#isOpen] = [undefined, false];
    for (const handover of this.#unconfirmed.splice(0)) this.#toCoordinator({ handover });
  }
}
