import { existsSync, writeFileSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { createNetwork, skipWithoutNetwork, until } from "../support/network/network.js";
import { besideThis, tool } from "../support/network/tools.js";

describe.skipIf(skipWithoutNetwork())("the test network", () => {
  const ownInterfaces = Object.keys(networkInterfaces());
  let network;
  beforeAll(async () => {
    const hosts = [{}, {}, { login: "password" }, { login: "keyboard-interactive" }];
    network = await createNetwork({ hosts, link: true });
  });
  afterAll(() => network?.down());

  test("a host has its own name and home, and no Node", async () => {
    const host = network.hosts[1];
    const { stdout, stderr } = await host.ssh('hostname; id -un; echo "$HOME"; touch file && command -v node');
    expect({ stdout, stderr }).toEqual({ stdout: `host2\nlab\n${host.home}\n`, stderr: "" });
    expect(host.home).toContain("Zoë O'Neil");
  });

  test.each([2, 3])("host %i takes a password and no key", async (index) => {
    const host = network.hosts[index];
    expect((await host.ssh("true")).stderr).toContain(`Permission denied (publickey,${host.login})`);
    const askpass = `${network.dir}/askpass`;
    writeFileSync(askpass, `#!/bin/sh\necho '${host.password}'\n`, { mode: 0o700 });
    const env = { SSH_ASKPASS: askpass, SSH_ASKPASS_REQUIRE: "force" };
    expect((await network.coordinator.run(["ssh", host.name, "id -un"], { env })).stdout).toBe("lab\n");
  });

  test("there is no route out, and nothing in the root namespace", async () => {
    expect((await network.coordinator.run(["ip", "route", "show", "default"])).stdout).toBe("");
    expect(Object.keys(networkInterfaces())).toEqual(ownInterfaces);
  });

  test("the link is never quicker than its delay allows", async () => {
    await network.setLink({ roundTripMs: 0.8, megabits: 1 });
    // A ping and its answer are each 122 bytes on the wire.
    expect(network.link.roundTripMs).toBeGreaterThan(1.9);
    expect(await network.hosts[1].ping(network.hosts[2].address)).toBeGreaterThan(1.9);
    await network.setLink({});
  });

  test("two hosts can be cut off from each other alone", async () => {
    const [one, two, three] = network.hosts;
    const heal = await one.partitionFrom(two);
    await expect(one.ping(two.address, 1)).rejects.toThrow();
    expect(await one.ping(three.address, 3)).toBeGreaterThan(0);
    await heal();
    await until("the two hosts", () => one.ping(two.address, 1));
  });

  test("a host can be cut off, moved, and given a second address", async () => {
    const { coordinator, hosts } = network;
    const first = hosts[0].address;
    await hosts[0].partition();
    await expect(coordinator.ping(first, 1)).rejects.toThrow();
    await hosts[0].heal();
    for (const address of [await hosts[0].changeAddress(), await hosts[0].addSecondAddress()]) {
      expect(await coordinator.ping(address, 3)).toBeGreaterThan(0);
    }
    await expect(coordinator.ping(first, 1)).rejects.toThrow();
  });

  test("another network ends at its deadline, with its processes, and leaves this one alone", async () => {
    const other = await createNetwork({ hosts: 1 });
    const sleeper = other.hosts[0].start(["sh", "-c", "echo started; exec sleep 100"]);
    await until("the sleeper", () => sleeper.output.stdout);
    await tool("sh", besideThis("take-down.sh"), other.dir, 1);
    expect((await sleeper.done).signal).toBe("SIGKILL");
    expect([other.dir, `/run/netns/${other.switchNamespace}`].filter(existsSync)).toEqual([]);
    expect((await network.hosts[1].ssh("true")).code).toBe(0);
  });
});
