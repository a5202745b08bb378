import { readFileSync, rmSync } from "node:fs";
import { ChannelCredentials, status } from "@grpc/grpc-js";
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test } from "vitest";
import { measureHop } from "../../coordinator/cluster/measure-link.js";
import { syncShare } from "../../coordinator/cluster/sync.js";
import { syncModel } from "../../coordinator/cluster/sync-model.js";
import { Swarm } from "../../coordinator/cluster/transfer/swarm.js";
import { Throttle } from "../../coordinator/cluster/transfer/throttle.js";
import { sum } from "../../core/statistics.js";
import { ensureClusterKeys } from "../../deploy/keys.js";
import { readLayout } from "../../models/read-layout.js";
import { addon } from "../../native/addon.js";
import { channelOptions } from "../../proto/channel.js";
import { readKeyFile } from "../../proto/key-files.js";
import { BenchService, ExpertService, NodeService, PeerService, StoreService } from "../../proto/services.js";
import { generatedModel } from "../support/generated-models.js";
import { workerWithKeys } from "../support/worker-with-keys.js";
import { badRecords, everyExpert, flipByte, recordFiles } from "./helpers.js";

let model, layout, workers, released;

beforeAll(async () => {
  await ensureClusterKeys();
  model = await generatedModel("olmoe");
  layout = await readLayout(model);
  [released, ...workers] = await Promise.all(
    [{ peer: undefined }, {}, {}, {}].map((change, at) => workerWithKeys(at + 1, change)),
  );
});
beforeEach(() => {
  for (const { hello } of [released, ...workers]) rmSync(hello.storePath, { recursive: true, force: true });
});
afterAll(() => Promise.all([released, ...workers].map(({ local }) => local.stop())));

const fromCoordinator = (results) => sum(results.map(({ sentBytes, passedBytes }) => sentBytes - passedBytes));
const isWhole = ({ path }) => readFileSync(path).equals(readFileSync(model));
const sendWhole = (to, options = {}, swarm = new Swarm()) =>
  to.map((worker) => syncModel(worker, layout, { swarm, ...options }));

test("a whole model leaves the coordinator once, with the shares that came before it", async () => {
  const swarm = new Swarm();
  const shares = await Promise.all(
    workers.map((worker, at) => syncShare(worker, layout, [everyExpert(layout)[at]], { swarm })),
  );
  const models = await Promise.all(sendWhole(workers, {}, swarm));
  expect(models.map(isWhole)).toEqual([true, true, true]);
  expect(fromCoordinator([...shares, ...models])).toBe(shares[0].sentBytes + models[0].sentBytes);
});

test("replicas leave it once, and a damaged copy is not passed on", async () => {
  const [swarm, all] = [new Swarm(), everyExpert(layout)];
  const first = await Promise.all(workers.slice(0, 2).map((worker) => syncShare(worker, layout, all, { swarm })));
  expect(fromCoordinator(first)).toBe(layout.expertBytes);
  for (const { hello } of workers.slice(0, 2)) flipByte(recordFiles(hello.storePath)[30], 9);
  await syncShare(workers[2], layout, all, { swarm });
  expect(recordFiles(workers[2].hello.storePath)).toHaveLength(64);
  expect(await badRecords(workers[2].hello.storePath, layout)).toEqual([]);
});

test("a worker with the release's keys is filled by the coordinator, beside the others", async () => {
  const results = await Promise.all(sendWhole([released, ...workers]));
  expect(results.map(isWhole)).toEqual([true, true, true, true]);
  expect(results[0].passedBytes).toBe(0);
  expect(fromCoordinator(results)).toBe(2 * results[0].sentBytes);
  await expect(measureHop(workers[0], released)).rejects.toThrow("local-1 has the keys of an earlier release");
  expect((await measureHop(workers[0], workers[1])).linkBytesPerSec).toBeGreaterThan(0);
});

test.each([0.2, 0.7])("the others finish when a worker dies with %d of the model", async (part) => {
  const { name, local } = workers[1];
  let killed = false;
  const onProgress = ({ label, doneBytes, totalBytes }) => {
    if (!killed && label === `${name} (whole model)` && doneBytes > part * totalBytes)
      killed = process.kill(local.pid, "SIGKILL");
  };
  const outcomes = await Promise.allSettled(sendWhole(workers, { onProgress, throttle: new Throttle(5e6) }));
  await local.start();
  await workers[1].rehandshake();
  expect(outcomes.map(({ value, reason }) => reason?.code ?? isWhole(value))).toEqual([true, "unavailable", true]);
});

function asPeer(service, { address }) {
  const { authority, key, certificate } = readKeyFile("peer");
  const credentials = ChannelCredentials.createSsl(...[authority, key, certificate].map((pem) => Buffer.from(pem)));
  const client = new service(address, credentials, channelOptions());
  onTestFinished(() => client.close());
  return client;
}

test("a peer can make none of a coordinator's calls", async () => {
  for (const service of [NodeService, StoreService, ExpertService, BenchService]) {
    const client = asPeer(service, workers[0]);
    for (const { path, originalName } of Object.values(service.service)) {
      const call = client.makeBidiStreamRequest(
        path,
        (bytes) => bytes,
        (bytes) => bytes,
      );
      const { code } = await new Promise((resolve) => call.on("error", resolve).on("status", resolve).resume().end());
      expect(code, path).toBe(originalName === "echo" ? status.OK : status.PERMISSION_DENIED);
    }
  }
});

test("a peer can give only what the coordinator expects, and only while it does", async () => {
  const [data, other] = [Buffer.from("expected"), Buffer.from("intruder")];
  const headerOf = async (bytes) => ({ hash: await addon().hashParts([bytes]), partBytes: [bytes.length] });
  const [header, peer] = [await headerOf(data), asPeer(PeerService, workers[0])];
  const give = (ticket, header, data) =>
    new Promise((resolve) => {
      const call = peer.give((error) => resolve(error?.details ?? "stored"));
      call.write({ ticket, header });
      call.end({ data });
    });
  await workers[0].withClient(StoreService, async (client) => {
    const put = client.put();
    put.write({ begin: { totalBytes: 16_384, ticket: "secret", expected: [header] } });
    await new Promise((resolve) => put.on("data", resolve));
    expect(await give("guess", header, data)).toContain("no coordinator has told it");
    expect(await give("secret", await headerOf(other), other)).toContain("not asked for");
    expect(await give("secret", header, other)).toContain("another hash");
    expect(await give("secret", header, data)).toBe("stored");
    expect((await new Promise((resolve) => put.on("status", resolve).end())).code).toBe(status.OK);
  });
  expect(await give("secret", header, data)).toContain("no coordinator has told it");
  expect(recordFiles(workers[0].hello.storePath)).toHaveLength(1);
});
