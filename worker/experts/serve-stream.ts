import type { ServerDuplexStream } from "@grpc/grpc-js";
import { TitanError, toTitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import type { Counters } from "../../native/expert-cache.js";
import { filled } from "../../native/hot-set.js";
import { ENGINE_BUILD } from "../../native/locations.js";
import { toStatus } from "../../proto/calls.js";
import type { Frame__Output as Frame } from "../../proto/generated/titan/v1/Frame.js";
import type { Open__Output as Open } from "../../proto/generated/titan/v1/Open.js";
import type { Reply } from "../../proto/generated/titan/v1/Reply.js";
import type { ServeRequest__Output as ServeRequest } from "../../proto/generated/titan/v1/ServeRequest.js";
import type { ServeResponse } from "../../proto/generated/titan/v1/ServeResponse.js";
import { optimiseSooner } from "../../proto/tier-up.js";
import { checkCompatible, PROTOCOL } from "../../proto/version.js";
import type { LoadedShare } from "./loaded-share.js";
import type { Reservation } from "./reservation.js";
import type { Reservations } from "./reservations.js";
import type { ServiceContext } from "./service-context.js";
import { WorkerStage } from "./worker-stage.js";

/** A coordinator has a few frames in flight. Past this many, the stream is not read. */
const MAX_PENDING_FRAMES = 64;
/** Past a few half-lives, more age changes nothing. */
const MAX_TOKENS_BETWEEN_FRAMES = 1024;

export type ServeCall = ServerDuplexStream<ServeRequest, ServeResponse>;

type Loaded = LoadedShare["share"];
type Result = Omit<Reply, "counters"> & { counters?: Counters };

let lastHandle = 0;
let lastTicket = 0;

/** One coordinator's stream: an Open, and then frames or steps. A bad one fails that call alone. */
export class ServeStream {
  readonly #call: ServeCall;
  readonly #context: ServiceContext;
  readonly #reservations: Reservations;
  readonly #handle = ++lastHandle;
  /** By ticket. */
  readonly #pending = new Map<number, { callId: number; share: Loaded | undefined }>();
  #state: { kind: "new" | "opening" | "ended" } | { kind: "open"; reservation: Reservation } = { kind: "new" };
  #tokenClock: number | undefined;

  constructor(call: ServeCall, context: ServiceContext, reservations: Reservations) {
    optimiseSooner();
    this.#call = call;
    this.#context = context;
    this.#reservations = reservations;
    context.drain.on("change", this.#onDrain);
    call.on("data", (request: ServeRequest) => this.#receive(request).catch((error: unknown) => this.#fail(error)));
    call.on("cancelled", () => this.#leave());
    call.on("end", () => this.#leave().then(() => call.end()));
  }

  readonly #onDrain = (draining: boolean): void => {
    if (draining) this.#fail(new TitanError("unavailable", "it has been drained"));
  };

  async #receive({ open, frame, step, segmentCall, cancel, settle }: ServeRequest): Promise<void> {
    const state = this.#state;
    if (state.kind === "ended") return;
    if (state.kind === "new" && open) return this.#open(open);
    if (state.kind !== "open" || open) throw new TitanError("invalid_input", "a stream starts with one Open");
    if (frame) return this.#serve(state.reservation, frame);
    if (step) return this.#onStage(state.reservation, step, (stage) => stage.step(step));
    if (segmentCall) return this.#onStage(state.reservation, segmentCall, (stage) => stage.callStore(segmentCall));
    if (settle) return this.#settle(state.reservation);
    for (const [ticket, { callId, share }] of this.#pending) if (callId === cancel?.callId) share?.cancel(ticket);
  }

  async #open(open: Open): Promise<void> {
    this.#state = { kind: "opening" };
    checkCompatible(this.#context.options.name, { protocol: PROTOCOL, engineBuild: ENGINE_BUILD }, open);
    this.#onDrain(this.#context.drain.draining);
    if (this.#state.kind !== "opening") return;
    const reservation = await this.#reservations.acquire(open, this.#handle);
    if (this.#state.kind !== "opening") return reservation.leave();
    this.#state = { kind: "open", reservation };
    const share = await reservation.use();
    const { arenaBytes, wantsHints, holdsAll, backend } = share.cacheStatus();
    const [handle, counters, resident] = [this.#handle, reservation.counters(), share.hotSet()];
    this.#write({
      opened: { handle, arenaBytes, counters, resident, wantsHints, holdsAll, backend },
    });
  }

  #serve(reservation: Reservation, frame: Frame): Promise<void> {
    const { callId, epoch, handle, tokenClock } = frame;
    const tokens = Math.min(Math.max(0, tokenClock - (this.#tokenClock ?? tokenClock)), MAX_TOKENS_BETWEEN_FRAMES);
    this.#tokenClock = tokenClock;
    return this.#answer(reservation, { callId, epoch }, (share, ticket) => {
      // A value that this protocol has no name for arrives as a number.
      if (typeof frame.phase !== "string" || typeof frame.codec !== "string") {
        throw new TitanError("invalid_input", `phase ${frame.phase} or codec ${frame.codec} is unknown`);
      }
      if (handle === this.#handle && !(share instanceof WorkerStage)) return share.serve(frame, ticket, tokens);
      throw new TitanError("invalid_input", `handle ${handle} is no share of experts on this stream`);
    });
  }

  #onStage(
    reservation: Reservation,
    { callId }: { callId: number },
    compute: (stage: WorkerStage) => Promise<Result>,
  ): Promise<void> {
    return this.#answer(reservation, { callId }, (share) => {
      if (reservation.user.handle === this.#handle && share instanceof WorkerStage) return compute(share);
      throw new TitanError("invalid_input", "this stream holds no stage");
    });
  }

  async #answer(
    reservation: Reservation,
    call: { callId: number; epoch?: number },
    compute: (share: Loaded, ticket: number) => Result | Promise<Result>,
  ): Promise<void> {
    const ticket = ++lastTicket;
    const pending: { callId: number; share: Loaded | undefined } = { callId: call.callId, share: undefined };
    if (this.#pending.set(ticket, pending).size >= MAX_PENDING_FRAMES) this.#call.pause();
    try {
      const share = reservation.use();
      pending.share = share instanceof Promise ? await share : share;
      const result = await compute(pending.share, ticket);
      if (call.callId !== 0)
        this.#write({ reply: { ...result, ...call, counters: reservation.counters(result.counters) } });
    } catch (thrown) {
      const { code, message } = toTitanError(thrown);
      if (code !== "cancelled") log.warn(`a call of ${reservation.open.coordinator} failed: ${message}`);
      if (call.callId !== 0) this.#write({ reply: { ...call, errorCode: code, errorMessage: message } });
    } finally {
      this.#pending.delete(ticket);
      if (this.#call.isPaused() && !this.#call.writableNeedDrain) this.#call.resume();
    }
  }

  async #settle(reservation: Reservation): Promise<void> {
    const share = await reservation.use();
    await filled(share);
    this.#write({ settled: { counters: reservation.counters(), peakBytes: share.cacheStatus().peakBytes } });
  }

  /** A coordinator that does not read its replies is not read either. */
  #write(response: ServeResponse): void {
    if (this.#state.kind === "ended" || this.#call.write(response) || this.#call.isPaused()) return;
    this.#call.pause().once("drain", () => this.#call.resume());
  }

  #fail(error: unknown): void {
    if (this.#state.kind === "ended") return;
    void this.#leave();
    this.#call.emit("error", toStatus(error));
  }

  async #leave(): Promise<void> {
    const state = this.#state;
    this.#state = { kind: "ended" };
    this.#context.drain.off("change", this.#onDrain);
    if (state.kind !== "open") return;
    const takenOver = state.reservation.open.stage && state.reservation.user.handle !== this.#handle;
    if (!takenOver) for (const [ticket, { share }] of this.#pending) share?.cancel(ticket);
    state.reservation.leave();
    await (this.#context.drain.draining ? this.#reservations.endUnused() : state.reservation.saveHotSet());
  }
}
