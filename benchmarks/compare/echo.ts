// A bare grpc-js echo on one bidirectional stream, over the cluster's mutual TLS: `echo.ts serve|dial HOST:PORT`.
// The dialler answers each line of "BYTES GAP_MS..." with the round trips of messages sent after those idle gaps.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { setImmediate as turn } from "node:timers/promises";
import { Client, Server } from "@grpc/grpc-js";
import { CREDENTIAL_OPTIONS, clientCredentials, serverCredentials } from "../../proto/credentials.js";
import { hostOf } from "../../proto/host-port.js";

const [, , role, address] = process.argv;
const OPTIONS = { "grpc.enable_channelz": 0, "grpc.enable_retries": 0, "grpc.enable_http_proxy": 0 };
const PATH = "/echo.Echo/Echo";
const same = (bytes) => bytes;

if (role === "serve") {
  const server = new Server(OPTIONS);
  server.register(PATH, (call) => call.on("data", (bytes) => call.write(bytes)), same, same, "bidi");
  server.bindAsync(address, serverCredentials(hostOf(address)), (error) => {
    if (error) throw error;
    console.log("listening");
  });
} else {
  const client = new Client(address, clientCredentials(address), { ...OPTIONS, ...CREDENTIAL_OPTIONS });
  const stream = client.makeBidiStreamRequest(PATH, same, same);
  // Timers are too coarse for gaps below a millisecond.
  const never = new Int32Array(new SharedArrayBuffer(4));
  for await (const line of createInterface(process.stdin)) {
    const [bytes, ...gapsMs] = line.split(" ").map(Number);
    const [message, tripsMs] = [randomBytes(bytes), []];
    for (const gapMs of gapsMs) {
      const dueMs = performance.now() + gapMs;
      await turn();
      Atomics.wait(never, 0, 0, dueMs - performance.now());
      const startMs = performance.now();
      stream.write(message);
      await once(stream, "data");
      tripsMs.push(performance.now() - startMs);
    }
    console.log(JSON.stringify(tripsMs));
  }
}
