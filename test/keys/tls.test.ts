import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import {
  ChannelCredentials,
  logVerbosity,
  makeClientConstructor,
  Server,
  setLogVerbosity,
  status,
} from "@grpc/grpc-js";
import { HealthImplementation, service } from "grpc-health-check";
import { afterEach, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { ensureClusterKeys, issueCoordinatorKeys, issueWorkerKeys } from "../../deploy/keys.js";
import { joinCluster } from "../../deploy/keys-join.js";
import { channelOptions } from "../../proto/channel.js";
import { clientCredentials, localWorkerEnv, serverCredentials } from "../../proto/credentials.js";
import { isLoopback } from "../../proto/host-port.js";
import { keyPath, readKeyFile } from "../../proto/key-files.js";
import { explainTlsFailure } from "../../proto/tls-failure.js";
import { scratchDir } from "../support/scratch.js";

const Health = makeClientConstructor(service, "Health");
const useKeys = (dir) => vi.stubEnv("TITAN_KEYS", dir);
const newFolder = () => join(scratchDir(), "keys");
const [ours, theirs, none] = [newFolder(), newFolder(), newFolder()];

beforeAll(async () => {
  setLogVerbosity(logVerbosity.NONE);
  for (const dir of [ours, theirs]) {
    useKeys(dir);
    await ensureClusterKeys();
  }
});
afterEach(() => vi.unstubAllEnvs());

async function serve(dir) {
  useKeys(dir);
  const server = new Server();
  new HealthImplementation({ "": "SERVING" }).addToServer(server);
  onTestFinished(() => server.forceShutdown());
  const port = await new Promise((resolve) =>
    server.bindAsync("127.0.0.1:0", serverCredentials("127.0.0.1"), (_, port) => resolve(port)),
  );
  return `127.0.0.1:${port}`;
}

function check(address, credentials) {
  const client = new Health(address, credentials, channelOptions());
  onTestFinished(() => client.close());
  return new Promise((resolve) =>
    client.check({ service: "" }, (error, reply) => resolve(error?.code ?? reply.status)),
  );
}

/** Trusts our workers, so that only the server can be the one that refuses. */
function showing(dir, role) {
  const keys = role && readKeyFile(role, join(dir, `${role}.json`));
  const { authority } = readKeyFile("worker", join(ours, "worker.json"));
  const pems = keys ? [authority, keys.key, keys.certificate] : [authority];
  return ChannelCredentials.createSsl(...pems.map((pem) => Buffer.from(pem)));
}

describe("a worker with keys", () => {
  test("answers its cluster's coordinator, at any address", async () => {
    const address = await serve(ours);
    expect(await check(address, showing(ours, "coordinator"))).toBe("SERVING");
    expect(await check(address.replace("127.0.0.1", "localhost"), clientCredentials(address))).toBe("SERVING");
    expect(await explainTlsFailure("w", address)).toBeUndefined();
  });

  test.each([
    ["plaintext", () => ChannelCredentials.createInsecure()],
    ["no certificate", () => showing()],
    ["another cluster's coordinator", () => showing(theirs, "coordinator")],
    ["a worker's certificate", () => showing(ours, "worker")],
  ])("refuses even a health check to %s", async (_, credentials) => {
    expect(await check(await serve(ours), credentials())).toBe(status.UNAVAILABLE);
  });

  test("a remote coordinator's keys command a joined worker, and hold no authority's key", async () => {
    useKeys(ours);
    const files = await issueCoordinatorKeys("studio");
    expect(JSON.stringify(files)).not.toContain(readKeyFile("authority").key.split("\n")[2]);
    const remote = scratchDir();
    for (const [name, content] of Object.entries(files)) writeFileSync(join(remote, name), content);
    const joined = newFolder();
    useKeys(joined);
    await joinCluster(join(remote, "worker.json"));
    expect(readdirSync(joined)).toEqual(["worker.json"]);
    expect(localWorkerEnv()).toEqual({ TITAN_KEYS: "" });
    const address = await serve(joined);
    useKeys(remote);
    expect(await check(address, clientCredentials(address))).toBe("SERVING");
    await expect(ensureClusterKeys()).rejects.toThrow("made on another machine");
    useKeys(theirs);
    await expect(joinCluster(join(remote, "worker.json"))).rejects.toThrow("another cluster's coordinator");
  });
});

test.each([
  ["another cluster's keys", theirs, ours],
  ["answers without TLS", none, ours],
  ["asks for its cluster's keys", ours, none],
])("a failure is explained: %s", async (text, serverKeys, clientKeys) => {
  const address = await serve(serverKeys);
  useKeys(clientKeys);
  expect(await check(address, clientCredentials(address))).toBe(status.UNAVAILABLE);
  expect((await explainTlsFailure("w", address)).message).toContain(text);
});

test.each([
  ["TLS", ours],
  ["plaintext", none],
])("closing a client ends its %s connection to a frozen peer", async (_, keys) => {
  useKeys(keys);
  const frozen = createServer().listen(0, "127.0.0.1");
  onTestFinished(() => void frozen.close());
  await once(frozen, "listening");
  const address = `127.0.0.1:${frozen.address().port}`;
  const client = new Health(address, clientCredentials(address), channelOptions());
  client.getChannel().getConnectivityState(true);
  const [socket] = await once(frozen, "connection");
  await once(socket, "data");
  client.close();
  await vi.waitFor(() => expect(socket.destroyed).toBe(true), 20_000);
});

test("without keys, only loopback is served and dialled", async () => {
  const address = await serve(none);
  expect(await check(address, clientCredentials(address))).toBe("SERVING");
  const refusal = expect.objectContaining({ hint: expect.stringContaining("titan init") });
  expect(() => clientCredentials("198.18.77.11:7411")).toThrow(refusal);
  expect(() => serverCredentials("0.0.0.0")).toThrow(refusal);
  expect(["[::1]:1", "::1", "LOCALHOST:1", "127.9.9.9"].every(isLoopback)).toBe(true);
  expect(["127.0.0.1.example:1", "localhost.example", "::", ""].some(isLoopback)).toBe(false);
});

describe("key files", () => {
  test("are private, made once even in a race, and the same at each request", async () => {
    const dir = newFolder();
    useKeys(dir);
    const results = await Promise.all([ensureClusterKeys(), ensureClusterKeys(), ensureClusterKeys()]);
    expect(new Set(results.map(({ clusterId }) => clusterId)).size).toBe(1);
    expect(await issueWorkerKeys("../Zoë")).toEqual(await issueWorkerKeys("../Zoë"));
    expect(await issueWorkerKeys("a")).not.toEqual(await issueWorkerKeys("b"));
    for (const name of ["", ...readdirSync(dir, { recursive: true })]) {
      const info = statSync(join(dir, name));
      expect(info.mode & 0o777, name).toBe(info.isDirectory() ? 0o700 : 0o600);
    }
  });

  test.each(["authority", "coordinator", "worker"])("the %s's is valid whatever the clock says", (role) => {
    useKeys(ours);
    const { validFrom, validTo } = new X509Certificate(readKeyFile(role).certificate);
    expect([validFrom, validTo]).toEqual([expect.stringContaining(" 1969 "), expect.stringContaining(" 9999 ")]);
  });

  test("a damaged one is never replaced, quoted or taken for no keys", async () => {
    useKeys(newFolder());
    await ensureClusterKeys();
    const whole = readFileSync(keyPath("worker"), "utf8");
    writeFileSync(keyPath("worker"), whole.slice(0, -40));
    const message = `${keyPath("worker")} is damaged, or is not a Titan worker's key file`;
    expect(() => serverCredentials("127.0.0.1")).toThrow(expect.objectContaining({ message, cause: undefined }));
    await expect(ensureClusterKeys()).rejects.toThrow(message);
    writeFileSync(keyPath("worker"), whole.replace('"version": 1', '"version": 2'));
    expect(() => serverCredentials("127.0.0.1")).toThrow("newer Titan");
    writeFileSync(keyPath("worker"), `\uFEFF${whole.replaceAll("\n", "\r\n")}`);
    expect(readKeyFile("worker")).toEqual(JSON.parse(whole));
  });
});
