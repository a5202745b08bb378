import { cpSync, mkdirSync, writeFileSync } from "node:fs";
import { createServer as createTcpServer } from "node:net";
import { join } from "node:path";
import { loadPackageDefinition, ServerCredentials } from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";
import { protoPath } from "grpc-health-check";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { connectCluster, connectLocalWorker } from "../../coordinator/cluster/connect.js";
import { handshake } from "../../coordinator/cluster/handshake.js";
import { LocalWorker } from "../../coordinator/cluster/local-workers.js";
import { machineOf, THIS_MACHINE } from "../../coordinator/placement/same-machine.js";
import { ENGINE_BUILD } from "../../native/locations.js";
import { unary } from "../../proto/calls.js";
import { createServer } from "../../proto/channel.js";
import { NodeService } from "../../proto/services.js";
import { PROTOCOL } from "../../proto/version.js";
import { ExpertStore } from "../../worker/store/expert-store.js";
import { titan } from "../support/cli.js";
import { scratchDir } from "../support/scratch.js";
import { clusterFile, newWorker } from "../sync/helpers.js";

let worker;
beforeAll(async () => {
  worker = await newWorker(["--memory", "64 MiB", "--disk", "1GB"]);
});
afterAll(() => worker.local.stop());

const connect = (...workers) => connectCluster({ clusterFile: clusterFile(workers) });

/** Answers the handshake as a worker of another release would. */
function otherRelease(differences) {
  const server = createServer();
  const hello = { ...worker.hello, nodeId: "1".repeat(32), ...differences };
  server.addService(NodeService.service, { Handshake: (_, respond) => respond(null, hello) });
  onTestFinished(() => server.forceShutdown());
  return new Promise((resolve) =>
    server.bindAsync("127.0.0.1:0", ServerCredentials.createInsecure(), (_, port) => resolve(port)),
  );
}

test("the handshake says what the worker is", () => {
  expect(worker.hello).toMatchObject({
    protocol: PROTOCOL,
    engineBuild: ENGINE_BUILD,
    nodeId: expect.stringMatching(/^[0-9a-f]{32}$/),
    backend: "cpu",
    budgetBytes: 2 ** 26,
    diskLimitBytes: 1e9,
  });
  expect(worker.hello.totalMemoryBytes).toBeGreaterThan(worker.hello.availableMemoryBytes);
});

test("machines are told apart by their kernels, whatever they call themselves", () => {
  const machine = (differences) => machineOf({ hello: { ...worker.hello, ...differences } });
  expect(machine({ hostname: "container" })).toBe(THIS_MACHINE);
  const [first, second] = [machine({ bootId: "a" }), machine({ bootId: "b" })];
  expect(new Set([THIS_MACHINE, first, second]).size).toBe(3);
  expect(machine({ bootId: "a", hostname: "other" })).toBe(first);
});

test("the node id and a drain outlive a restart, and the standard health service follows the drain", async () => {
  const { Health } = loadPackageDefinition(loadSync(protoPath, { enums: String })).grpc.health.v1;
  const health = () =>
    worker.withClient(Health, (client) =>
      unary("", { timeoutMs: 20_000 }, (...rest) => client.check({ service: "" }, ...rest)),
    );
  const before = worker.hello;
  expect(await health()).toEqual({ status: "SERVING" });
  await worker.setDraining(true);
  await worker.local.start();
  expect(await health()).toEqual({ status: "NOT_SERVING" });
  await expect(worker.rehandshake()).rejects.toThrow("is drained");
  await worker.setDraining(false);
  expect(await health()).toEqual({ status: "SERVING" });
  expect((await worker.rehandshake()).nodeId).toBe(before.nodeId);
  expect(worker.hello.instanceId).not.toBe(before.instanceId);
});

test.each([
  [{ protocol: 99 }, `worker old speaks protocol 99, and the coordinator protocol ${PROTOCOL}`],
  [{ engineBuild: "b1" }, `worker old has engine build b1, and the coordinator ${ENGINE_BUILD}`],
])("a worker with %o is left out, with both values and the remedy", async (differences, message) => {
  const { workers, absent } = await connect(
    { name: "old", port: await otherRelease(differences) },
    { port: worker.local.port },
  );
  expect(workers).toHaveLength(1);
  expect(absent).toMatchObject([{ name: "old", error: { message, hint: expect.stringContaining("titan up") } }]);
});

test("a worker that never answers, or is not there, is named", async () => {
  const silent = createTcpServer((socket) => socket.resume()).listen(0, "127.0.0.1");
  await new Promise((resolve) => silent.on("listening", resolve));
  const { port } = silent.address();
  await expect(handshake("mini", `127.0.0.1:${port}`, { timeoutMs: 200 })).rejects.toThrow(
    /mini .* did not answer in time/,
  );
  await new Promise((resolve) => silent.close(resolve));
  const [{ error }] = (await connect({ name: "mini", port })).absent;
  expect(error.message).toMatch(new RegExp(`^worker mini .*${port}.* cannot be reached: .*ECONNREFUSED`));
  expect(error.hint).toContain("titan up");
});

test("two live workers with one id are an error that names both", async () => {
  const twin = new LocalWorker(99, { backend: "cpu" });
  cpSync(join(worker.local.home, "node.json"), join(twin.home, "node.json"));
  await twin.start();
  onTestFinished(() => twin.stop());
  expect((await connectLocalWorker(twin)).hello.nodeId).toBe(worker.hello.nodeId);
  await expect(connect({ name: "a", port: worker.local.port }, { name: "b", port: twin.port })).rejects.toMatchObject({
    message: `workers a and b have the same node id, ${worker.hello.nodeId}`,
    hint: expect.stringContaining("node.json"),
  });
});

test("without keys it listens on loopback alone, and a taken port is named", async () => {
  const start = (...flags) => titan(["worker", "--backend", "cpu", "--port", worker.local.port, ...flags]);
  const [open, taken] = await Promise.all([start("--host", "0.0.0.0"), start()]);
  expect(open).toMatchObject({ stdout: "", stderr: expect.stringMatching(/^error: .*keys.*\n {2}hint: .*titan init/) });
  expect(taken).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(`127.0.0.1:${worker.local.port}: the port is in use`),
  });
});

test("a store of another format, or somebody's own folder, is left alone", async () => {
  const [newer, foreign] = [scratchDir(), scratchDir()];
  writeFileSync(join(newer, "titan-store.json"), '{"version": 2}');
  mkdirSync(join(foreign, "objects"));
  await expect(ExpertStore.open(newer)).rejects.toThrow("has format 2, and this Titan reads format 1");
  await expect(ExpertStore.open(foreign)).rejects.toThrow("is not a Titan store");
});
