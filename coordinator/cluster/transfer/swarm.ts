import { randomUUID } from "node:crypto";
import { messageOf, toTitanError, withHint } from "../../../core/errors.js";
import { log } from "../../../core/log.js";
import { sum } from "../../../core/statistics.js";
import type { HashedPiece } from "../../../models/hashes/piece-hashes.js";
import { unary } from "../../../proto/calls.js";
import { PASS_ON_TIMEOUT_MS, recordsAtOnce } from "../../../proto/record.js";
import { StoreService, type StoreServiceClient } from "../../../proto/services.js";
import { checkPeerKeys, peerOf } from "../peers.js";
import type { WorkerHandle } from "../worker-handle.js";

/** Pieces on their way to or from one worker: enough to keep its cable busy while others are read or written. */
const PASSES_AT_ONCE = 6;

/** Which model's files a piece is in. Empty for a record of the store. */
export interface Shelf {
  fileNames?: string[];
  digest?: string;
}

/** One transfer to one worker. */
export interface Delivery {
  worker: WorkerHandle;
  /** What the worker was told that its peers would show. */
  ticket: string;
  missing: readonly HashedPiece[];
  shelf: Shelf;
  /** Sends a piece from the coordinator's disk. Resolves once it is on its way. */
  upload(piece: HashedPiece): Promise<void>;
  /** Calls the listener with each hash that the worker has verified and written. */
  onStored(listener: (hash: string) => void): void;
  /** Aborts when the transfer fails. */
  signal: AbortSignal;
}

interface Copy {
  worker: WorkerHandle;
  /** As that worker's transfer has it: a hash may lie at several places in a model. */
  piece: HashedPiece;
  shelf: Shelf;
}

/** Where a delivery stands. A missing piece is in at most one of these, and in none while it is on its way. */
interface Progress {
  delivery: Delivery;
  /** No worker that can reach this one has these yet. */
  unsent: Map<string, HashedPiece>;
  /** These are on their way from the coordinator to another worker. */
  awaited: Map<string, HashedPiece>;
  /** Some worker has these. */
  offered: Map<string, HashedPiece>;
  passes: number;
  maxPasses: number;
  passedBytes: number;
  wake(): void;
}

export const newTicket = (): string => randomUUID();

/**
 * Sees to it that a piece which several workers need leaves the coordinator once. Each worker is sent what nobody has
 * yet, and gets the rest from the least busy of those that do. Whatever no peer can give it, the coordinator sends.
 */
export class Swarm {
  readonly #deliveries = new Set<Progress>();
  readonly #copies = new Map<string, Copy[]>();
  readonly #uploading = new Map<string, Progress>();
  readonly #givers = new Map<WorkerHandle, { client: StoreServiceClient; passes: number }>();
  /** Each as `FROM TO`, by name. */
  readonly #brokenHops = new Set<string>();
  #warned = false;

  /** Resolves, once the worker has all that it lacked, to the bytes that came from other workers. */
  async deliver(delivery: Delivery): Promise<number> {
    const { missing, signal } = delivery;
    const left = new Map<string, HashedPiece>(missing.map((piece) => [piece.hash, piece]));
    const progress: Progress = {
      delivery,
      unsent: new Map(),
      awaited: new Map(),
      offered: new Map(),
      passes: 0,
      maxPasses: recordsAtOnce(missing, PASSES_AT_ONCE),
      passedBytes: 0,
      wake: () => {},
    };
    for (const [hash, piece] of left) (this.#copies.has(hash) ? progress.offered : progress.unsent).set(hash, piece);
    delivery.onStored((hash) => {
      const piece = left.get(hash);
      if (!piece || signal.aborted) return;
      left.delete(hash);
      this.#addCopy(progress, piece);
    });
    signal.addEventListener("abort", () => progress.wake());
    this.#deliveries.add(progress);
    try {
      this.#startPasses();
      while (left.size > 0 || progress.passes > 0) {
        signal.throwIfAborted();
        const piece = this.#nextUpload(progress);
        await (piece ? delivery.upload(piece) : new Promise<void>((wake) => Object.assign(progress, { wake })));
      }
      return progress.passedBytes;
    } finally {
      this.#leave(progress);
    }
  }

  /** Whether the worker has stored all that the coordinator has sent it, and only waits for others. */
  isWaiting(worker: WorkerHandle): boolean {
    const isOwn = ({ delivery }: Progress): boolean => delivery.worker === worker;
    return [...this.#deliveries].some(isOwn) && ![...this.#uploading.values()].some(isOwn);
  }

  #nextUpload(progress: Progress): HashedPiece | undefined {
    for (const [hash, piece] of progress.unsent) {
      progress.unsent.delete(hash);
      if (this.#uploading.has(hash)) {
        progress.awaited.set(hash, piece);
        continue;
      }
      this.#uploading.set(hash, progress);
      return piece;
    }
    return undefined;
  }

  #addCopy(owner: Progress, piece: HashedPiece): void {
    const { hash } = piece;
    const { worker, shelf } = owner.delivery;
    this.#copies.set(hash, [...(this.#copies.get(hash) ?? []), { worker, piece, shelf }]);
    if (this.#uploading.get(hash) === owner) this.#uploading.delete(hash);
    for (const list of [owner.unsent, owner.awaited, owner.offered]) list.delete(hash);
    for (const { unsent, awaited, offered } of this.#deliveries) {
      const wanted = unsent.get(hash) ?? awaited.get(hash);
      if (wanted && (unsent.delete(hash) || awaited.delete(hash))) offered.set(hash, wanted);
    }
    owner.wake();
    this.#startPasses();
  }

  /** What was on its way to a worker that has failed goes to another. */
  #leave(progress: Progress): void {
    this.#deliveries.delete(progress);
    for (const [hash, owner] of this.#uploading) {
      if (owner !== progress) continue;
      this.#uploading.delete(hash);
      for (const { awaited, unsent, wake } of this.#deliveries) {
        const piece = awaited.get(hash);
        if (piece && awaited.delete(hash)) unsent.set(hash, piece);
        wake();
      }
    }
    if (this.#deliveries.size > 0) return;
    for (const { client } of this.#givers.values()) client.close();
    this.#givers.clear();
  }

  #startPasses(): void {
    for (const progress of [...this.#deliveries].sort((a, b) => a.passes - b.passes)) {
      const { delivery, offered, unsent, maxPasses } = progress;
      let looked = 0;
      for (const [hash, piece] of offered) {
        // Pieces whose holders are all busy wait, and only so many of them are looked at each time.
        if (progress.passes >= maxPasses || looked > 16 * maxPasses) break;
        const copy = this.#leastBusy(hash, delivery.worker);
        if (copy && this.#passesOf(copy.worker) >= maxPasses && ++looked) continue;
        offered.delete(hash);
        if (copy) void this.#pass(copy, progress, piece);
        else unsent.set(hash, piece);
      }
      if (unsent.size > 0) progress.wake();
    }
  }

  #passesOf(worker: WorkerHandle): number {
    return this.#givers.get(worker)?.passes ?? 0;
  }

  #leastBusy(hash: string, to: WorkerHandle): Copy | undefined {
    const usable = this.#copies
      .get(hash)
      ?.filter(({ worker }) => worker !== to && !this.#brokenHops.has(`${worker.name} ${to.name}`));
    return usable?.reverse().sort((a, b) => this.#passesOf(a.worker) - this.#passesOf(b.worker))[0];
  }

  async #pass({ worker: from, piece, shelf }: Copy, progress: Progress, wanted: HashedPiece): Promise<void> {
    const { worker: to, ticket, signal } = progress.delivery;
    const giver = this.#givers.get(from) ?? { client: from.client(StoreService), passes: 0 };
    this.#givers.set(from, giver);
    giver.passes++;
    progress.passes++;
    const limits = { timeoutMs: PASS_ON_TIMEOUT_MS, signal: AbortSignal.any([signal]) };
    const request = { to: peerOf(from, to), ticket, piece, ...shelf };
    const pass = async (): Promise<unknown> => {
      checkPeerKeys(from, to);
      return unary(from.name, limits, (...rest) => giver.client.passOn(request, ...rest));
    };
    try {
      await pass();
      progress.passedBytes += sum(piece.partBytes);
    } catch (error) {
      this.#brokenHops.add(`${from.name} ${to.name}`);
      const arrived = this.#copies
        .get(piece.hash)
        ?.some(({ worker, shelf }) => worker === to && shelf === progress.delivery.shelf);
      if (!arrived) progress.offered.set(piece.hash, wanted);
      if (!signal.aborted) this.#warn(from, to, error);
    }
    giver.passes--;
    progress.passes--;
    progress.wake();
    this.#startPasses();
  }

  /** One cause tends to break many hops. */
  #warn(from: WorkerHandle, to: WorkerHandle, error: unknown): void {
    const message = `${to.name} is not filled through ${from.name}, which may take longer: ${messageOf(error)}`;
    log[this.#warned ? "debug" : "warn"](withHint(message, toTitanError(error).hint));
    this.#warned = true;
  }
}
