import { TitanError } from "../../core/errors.js";

/** What coordinators have told this worker to expect from its peers, each under a secret that only the peer shares. */
export class Tickets<Receiver> {
  readonly #receivers = new Map<string, Receiver>();

  /** Holds until the returned function is called. An empty ticket admits nobody. */
  expect(ticket: string, receiver: Receiver): () => void {
    if (ticket) this.#receivers.set(ticket, receiver);
    return () => void (this.#receivers.get(ticket) === receiver && this.#receivers.delete(ticket));
  }

  find(ticket: string): Receiver | undefined {
    return this.#receivers.get(ticket);
  }

  redeem(ticket: string): Receiver {
    const receiver = this.find(ticket);
    if (receiver) return receiver;
    throw new TitanError("permission_denied", "no coordinator has told it to expect this");
  }
}
