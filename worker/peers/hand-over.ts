import { TitanError, toTitanError } from "../../core/errors.js";
import { fromStatus, toStatus } from "../../proto/calls.js";
import { CONNECT_TIMEOUT_MS } from "../../proto/channel.js";
import type { Handover, Handover__Output } from "../../proto/generated/titan/v1/Handover.js";
import type { Peer__Output as Peer } from "../../proto/generated/titan/v1/Peer.js";
import type { PeerServiceHandlers } from "../../proto/services.js";
import type { Inbox } from "../experts/inbox.js";
import { dialPeer } from "./dial-peer.js";
import type { Tickets } from "./tickets.js";

/** From one stage to the next. Write only once it is open. */
export interface HopStream {
  write(handover: Handover): void;
  /** No event follows. */
  close(): void;
}

export interface HopEvents {
  onOpen(): void;
  /** The listener closes the stream. */
  onEnd(cause: TitanError): void;
}

export function dialHop(peer: Peer, ticket: string, { onOpen, onEnd }: HopEvents): HopStream {
  let closed = false;
  const end = (cause: TitanError): unknown => closed || onEnd(cause);
  const lose = (why: string): unknown => end(new TitanError("unavailable", `worker ${peer.name} ${why}`));
  let hangUp = (): void => {};
  const stream: HopStream = {
    write: () => {},
    close() {
      closed = true;
      hangUp();
    },
  };
  dialPeer(peer, "experts").then(
    (client) => {
      if (closed) return client.close();
      const call = client.handOver();
      const timer = setTimeout(lose, CONNECT_TIMEOUT_MS, "did not answer in time").unref();
      call.on("error", (error) => end(fromStatus(error, peer.name))).on("status", () => lose("closed the connection"));
      call.on("data", () => {
        clearTimeout(timer);
        if (!closed) onOpen();
      });
      call.write({ ticket });
      stream.write = (handover) => void call.write(handover);
      hangUp = () => {
        call.cancel();
        client.close();
      };
    },
    (error: unknown) => end(toTitanError(error)),
  );
  return stream;
}

export function takeHandovers(inboxes: Tickets<Inbox>): PeerServiceHandlers["HandOver"] {
  return (call) => {
    let inbox: Inbox | undefined;
    const end = (): void => void call.end();
    const receive = (handover: Handover__Output): void => {
      try {
        inbox?.deliver(handover);
        if (inbox) return;
        inbox = inboxes.redeem(handover.ticket);
        inbox.closed.addEventListener("abort", end);
        call.write({});
      } catch (error) {
        call.off("data", receive).emit("error", toStatus(error));
      }
    };
    call.on("data", receive).on("end", end);
    call.on("cancelled", () => inbox?.closed.removeEventListener("abort", end));
  };
}
