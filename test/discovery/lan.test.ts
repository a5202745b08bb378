import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { loadClusterConfig } from "../../coordinator/cluster/config.js";
import { cliScript } from "../../core/paths.js";
import { createNetwork, skipWithoutNetwork, until } from "../support/network/network.js";
import { ip } from "../support/network/tools.js";

const beside = (name) => fileURLToPath(new URL(name, import.meta.url));

describe.skipIf(skipWithoutNetwork())("on a LAN", () => {
  let network, coordinator, host1, host2;
  beforeAll(async () => {
    // A long delay, so that the direct cable is the faster one however busy the machine is.
    network = await createNetwork({ hosts: 2, link: { roundTripMs: 30 } });
    ({ coordinator } = network);
    [host1, host2] = network.hosts;
    const remoteLogin = host2.startScript(beside("remote-login.ts"));
    await host1.startWorker({ args: ["--backend", "cpu"] });
    await until("the ssh announcement", () => remoteLogin.output.stdout);
  });
  afterAll(() => network?.down());

  const discover = async () => JSON.parse((await coordinator.titan(["discover", "--json", "--timeout", "1s"])).stdout);

  async function find(worker) {
    const file = join(coordinator.home, "one.yaml");
    writeFileSync(file, JSON.stringify({ workers: [worker] }));
    // A dial that is left open would keep the script alive for over a minute.
    const { code, stdout } = await coordinator.script(beside("find-worker.ts"), [file], { timeoutMs: 50_000 });
    expect(code).toBe(0);
    return JSON.parse(stdout);
  }

  test("discover lists the worker and the ssh host", async () => {
    const { hosts } = await until("both hosts", async () => {
      const found = await discover();
      return found.hosts.length === 2 && found;
    });
    expect(hosts).toMatchObject([
      { name: "host1", addresses: [host1.address], ssh_port: null, worker: { port: 7411, this_cluster: true } },
      { name: "host2", addresses: [host2.address], ssh_port: 22, worker: null },
    ]);
  });

  test("init on a terminal writes only the hosts that are chosen", async () => {
    const env = { NODE: process.execPath, CLI: cliScript, SHELL: "/bin/sh" };
    const init = coordinator.start(["script", "-qec", '"$NODE" "$CLI" init', "/dev/null"], { env });
    for (const [prompt, answer] of [
      ["Which should be workers?", "9"],
      [/"9" is not a number.*Which should/s, "2"],
      ["Your account's name", "lab"],
    ]) {
      await until(`the question ${prompt}`, () => init.output.stdout.match(prompt));
      init.child.stdin.write(`${answer}\r`);
    }
    expect((await init.done).code).toBe(0);
    const { workers } = await loadClusterConfig(join(coordinator.titanHome, "cluster.yaml"));
    expect(workers).toMatchObject([{ name: "host2", host: host2.address, user: "lab" }]);
  });

  test("a worker is reached by its ssh alias, and found again after a new lease", async () => {
    const before = await find({ host: "host1" });
    expect(before).toMatchObject({ address: `${host1.address}:7411`, routes: [] });
    const leased = await host1.changeAddress();
    await until("the new address", async () => (await discover()).hosts[0].addresses.includes(leased));
    expect(await find({ host: "host1" })).toMatchObject({
      address: `${leased}:7411`,
      hello: { nodeId: before.hello.nodeId },
    });
  });

  test("of two addresses the faster is used, and both are measured", async () => {
    const direct = await host1.addSecondAddress();
    const { address, routes } = await find({ host: host1.address });
    expect(address).toBe(`${direct}:7411`);
    expect(routes.map((route) => route.address)).toEqual([address, `${host1.address}:7411`]);
    expect(routes[1].roundTripMs).toBeGreaterThan(routes[0].roundTripMs);
  });

  test("discovery asks on every interface", async () => {
    await ip(network.switchNamespace, "link set lan0-host1 nomaster");
    const worker = await until("the worker", async () => (await discover()).hosts.find((host) => host.worker));
    expect(worker.addresses[0]).toBe(host1.secondAddress);
  });

  test("a worker on loopback opens no mDNS socket, and is not searched for", async () => {
    const udp = async (machine) => (await machine.run(["grep", "^Udp:", "/proc/net/snmp"])).stdout.split("\n")[1];
    const sent = async () => (await udp(coordinator)).split(" ")[4];
    const before = await sent();
    const worker = coordinator.startTitan(["worker", "--host", "127.0.0.1", "--backend", "cpu"]);
    await until("the worker", () => worker.output.stdout);
    expect((await coordinator.run(["ss", "-Huan"])).stdout).toBe("");
    expect((await find({ host: "localhost", id: "0".repeat(32) })).error).toContain("is node");
    expect(await sent()).toBe(before);
  });

  test("without a network, discover says that there is no multicast route", async () => {
    const { code, stderr } = await coordinator.run(["unshare", "--net", process.execPath, cliScript, "discover"]);
    expect({ code, stderr }).toEqual({
      code: 1,
      stderr: expect.stringMatching(/no multicast route.*titan init HOST/s),
    });
  });
});
