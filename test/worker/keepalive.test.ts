import { once } from "node:events";
import { connect, createServer as createTcpServer } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { Client, status } from "@grpc/grpc-js";
import { afterAll, beforeAll, test, vi } from "vitest";
import { MiB } from "../../core/units.js";
import { ensureClusterKeys } from "../../deploy/keys.js";
import { channelOptions, createServer } from "../../proto/channel.js";
import { clientCredentials, serverCredentials } from "../../proto/credentials.js";
import { scratchDir } from "../support/scratch.js";

const same = (bytes) => bytes;
const ECHO = { path: "/test/Echo", requestDeserialize: same, responseSerialize: same };
const server = createServer();
let port;

beforeAll(async () => {
  vi.stubEnv("TITAN_KEYS", join(scratchDir(), "keys"));
  await ensureClusterKeys();
  server.addService({ echo: ECHO }, { echo: ({ request }, respond) => respond(null, request) });
  port = await promisify(server.bindAsync.bind(server))("127.0.0.1:0", serverCredentials("127.0.0.1"));
});
afterAll(() => server.forceShutdown());

/** Passes bytes on at a rate, and none after the first `lastByte`. */
function pace(from, to, megabits, lastByte) {
  let [passed, dueMs] = [0, 0];
  from.on("error", () => {});
  from.on("data", async (data) => {
    from.pause();
    passed += data.length;
    if (passed > lastByte) return;
    dueMs = Math.max(dueMs, performance.now() - 20) + data.length / (125 * megabits);
    await sleep(Math.max(0, dueMs - performance.now()));
    to.write(data, () => from.resume());
  });
}

/** Sends a message there and back over a slow link, with the patience of a link that carries experts. */
async function echo({ bytes, megabits, lastByte = Infinity }, onTestFinished) {
  const link = createTcpServer((near) => {
    const far = connect(port, "127.0.0.1");
    pace(near, far, megabits, lastByte);
    pace(far, near, megabits, Infinity);
    near.on("pause", () => near.bytesRead > lastByte && far.destroy());
  }).listen(0, "127.0.0.1");
  await once(link, "listening");
  const address = `127.0.0.1:${link.address().port}`;
  const client = new Client(address, clientCredentials(address), channelOptions("experts"));
  onTestFinished(() => void [client.close(), link.close()]);
  return promisify(client.makeUnaryRequest.bind(client))(ECHO.path, same, same, Buffer.alloc(bytes));
}

// The second message fits the system's socket buffers, so its sender sees no write make progress.
test.concurrent.for([
  { bytes: 32 * MiB, megabits: 100 },
  { bytes: 1.5 * MiB, megabits: 5 },
])("$bytes bytes at $megabits Mbit/s do not look like a dead peer", async (link, { expect, onTestFinished }) => {
  expect((await echo(link, onTestFinished)).length).toBe(link.bytes);
});

test.concurrent("a peer that falls silent within a message is given up", async ({ expect, onTestFinished }) => {
  const broken = echo({ bytes: 32 * MiB, megabits: 100, lastByte: MiB }, onTestFinished);
  await expect(broken).rejects.toMatchObject({ code: status.UNAVAILABLE });
});
