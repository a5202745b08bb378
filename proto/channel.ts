import type { Http2Server, Http2Session } from "node:http2";
import { type ChannelOptions, Server, type ServerInterceptor } from "@grpc/grpc-js";
import { MiB } from "../core/units.js";
import { CREDENTIAL_OPTIONS } from "./credentials.js";
import { SILENCE_MS_OPTION, watchForSilence } from "./keepalive.js";

export const MAX_MESSAGE_BYTES = 256 * MiB;

/** HTTP/2's default of 64 KiB would leave a gigabit link idle for half of each round trip. */
export const FLOW_WINDOW_BYTES = 16 * MiB;

/** A frozen machine's kernel still accepts the connection, and keepalive starts only once it has answered. */
export const CONNECT_TIMEOUT_MS = 2500;

const COMMON: ChannelOptions = {
  "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
  "grpc.max_send_message_length": MAX_MESSAGE_BYTES,
  "grpc.enable_channelz": 0,
};

/** A token waits on an `experts` link, so it gives up on a silent peer in 2 s. Other links are patient. */
const SILENCE_MS = { experts: 1600, control: 20_000 };
const CLIENT_SILENCE_MS = 14_000;

export type Traffic = keyof typeof SILENCE_MS;

/** Options for a client with a connection of its own, so that one call never queues behind another's bytes. */
export function channelOptions(traffic: Traffic = "control"): ChannelOptions {
  return {
    ...COMMON,
    ...CREDENTIAL_OPTIONS,
    [SILENCE_MS_OPTION]: SILENCE_MS[traffic],
    "grpc.use_local_subchannel_pool": 1,
    "grpc-node.flow_control_window": FLOW_WINDOW_BYTES,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.enable_http_proxy": 0,
    "grpc.enable_retries": 0,
    "grpc.service_config_disable_resolution": 1,
  };
}

/** A server that notices a vanished client within 15 s. grpc-js puts no limit on how often a client may ping. */
export function createServer(interceptors: ServerInterceptor[] = []): Server {
  const server = new Server({
    ...COMMON,
    interceptors,
    "grpc.keepalive_time_ms": 5000,
    "grpc.keepalive_timeout_ms": 10_000,
  });
  // grpc-js applies its window option to clients only, and has no public way to a server's HTTP/2 settings.
  const internals = server as unknown as { createHttp2Server(credentials: unknown): Http2Server };
  const sessions = new Set<Http2Session>();
  const create = internals.createHttp2Server.bind(server);
  internals.createHttp2Server = (credentials) => {
    const http2 = create(credentials);
    http2.updateSettings({ initialWindowSize: FLOW_WINDOW_BYTES });
    return http2.on("session", (session) => {
      session.setLocalWindowSize(FLOW_WINDOW_BYTES);
      watchForSilence(session, CLIENT_SILENCE_MS, () => session.destroy());
      sessions.add(session.on("close", () => sessions.delete(session)));
    });
  };
  // With channelz off, grpc-js keeps no list of connections, and a forced shutdown would leave them serving.
  const shutDown = server.forceShutdown.bind(server);
  server.forceShutdown = () => {
    shutDown();
    for (const session of sessions) session.destroy();
  };
  return server;
}
