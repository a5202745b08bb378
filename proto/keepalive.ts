import type { Http2Session } from "node:http2";
import { Http2SubchannelConnector } from "@grpc/grpc-js/build/src/transport.js";

// grpc-js gives a peer up when a ping goes unanswered, but a ping waits behind all the data that was sent before it,
// and Node does not read a session while it writes to it. Here any bytes that move are a sign of life.

/** A channel option: how long its peer may stay silent. */
export const SILENCE_MS_OPTION = "titan.silence_ms";
const TICK_MS = 400;

/** Node's handle of a socket. One for TLS has the TCP handle as its parent. */
interface Handle {
  bytesRead: number;
  writeQueueSize: number;
  _parent?: Handle;
}

/**
 * Calls `giveUp` once nothing has arrived, and no waiting write has got further, for `silenceMs`. Both ends ping, so one
 * whose own pings wait behind its data still hears the other's. It counts ticks, so that a pause of this process is not
 * blamed on the peer.
 */
export function watchForSilence(session: Http2Session, silenceMs: number, giveUp: () => void): void {
  let [readBytes, queuedBytes, silentMs] = [0, 0, 0];
  const timer = setInterval(() => {
    const handle = (session.socket as { _handle?: Handle } | undefined)?._handle;
    if (session.destroyed || !handle) return clearInterval(timer);
    const { writeQueueSize } = handle._parent ?? handle;
    const moved = handle.bytesRead !== readBytes || (queuedBytes > 0 && writeQueueSize !== queuedBytes);
    [readBytes, queuedBytes, silentMs] = [handle.bytesRead, writeQueueSize, moved ? 0 : silentMs + TICK_MS];
    if (silentMs < silenceMs) return void session.ping(() => {});
    clearInterval(timer);
    giveUp();
  }, TICK_MS).unref();
}

const open = Http2SubchannelConnector.prototype.connect;

Http2SubchannelConnector.prototype.connect = async function (address, security, options) {
  const transport = await open.call(this, address, security, options);
  const internals = transport as unknown as { session: Http2Session; handleDisconnect(): void };
  const silenceMs: number | undefined = options[SILENCE_MS_OPTION];
  if (silenceMs) watchForSilence(internals.session, silenceMs, () => internals.handleDisconnect());
  return transport;
};
