import { randomBytes } from "node:crypto";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Host } from "./host.js";
import { calibrate, GIGABIT, layDelayLines } from "./link.js";
import { Machine } from "./machine.js";
import { linkBareTools, prepareClient, prepareSshd, trustHost } from "./sshd.js";
import { besideThis, daemon, ip, tool } from "./tools.js";
import { networkUnavailable } from "./unavailable.js";
import { addressOn, addSwitch, LANS, layCable, plugIn } from "./wiring.js";

export { until } from "./tools.js";
export { networkUnavailable, skipWithoutNetwork } from "./unavailable.js";

/** Hosts are numbered from 11, and a changed address adds 100. */
export const MAX_HOSTS = 100;

/** Not under TMPDIR, which the hosts' account may be unable to enter. */
export const networkDir = (name) => join("/tmp", `titan-net-${name}`);

export const takeDown = (name) => tool("sh", besideThis("take-down.sh"), networkDir(name));

/** A coordinator and its hosts around a switch, each in a namespace. Nothing touches the root namespace. */
class Network {
  /** `{megabits, roundTripMs}` as measured, if there is a delay line. */
  link = undefined;
  #secondLan;

  constructor(name, hostOptions) {
    this.name = name;
    this.dir = networkDir(name);
    this.switchNamespace = `titan-${name}-switch`;
    const place = (machine, home = "home") => {
      const dir = join(this.dir, machine);
      return { name: machine, namespace: `titan-${name}-${machine}`, dir, home: join(dir, home) };
    };
    this.coordinator = new Machine({ ...place("coordinator"), address: addressOn(LANS[0], 1) });
    this.hosts = hostOptions.map(({ login = "key" }, index) => {
      const machine = place(`host${index + 1}`, index === 1 ? "Zoë O'Neil" : `home${index + 1}`);
      return new Host({ ...machine, network: this, number: 11 + index, login });
    });
  }

  /** Changes the rate or the delay of a network that was made with a link. */
  async setLink(link) {
    this.link = await calibrate(this.coordinator, this.hosts[0].address, { ...GIGABIT, ...link });
    return this.link;
  }

  joinSecondLan() {
    this.#secondLan ??= layCable(this.switchNamespace, this.coordinator, LANS[1]).then(() =>
      plugIn(this.switchNamespace, this.coordinator, LANS[1], addressOn(LANS[1], 1)),
    );
    return this.#secondLan;
  }

  down() {
    return takeDown(this.name);
  }
}

async function wire({ switchNamespace, coordinator, hosts }, delayed) {
  await addSwitch(switchNamespace);
  const machines = [coordinator, ...hosts];
  for (const machine of machines) {
    mkdirSync(machine.dir);
    await tool("ip", "netns", "add", machine.namespace);
    await ip(machine.namespace, "link set lo up");
  }
  if (delayed) await layDelayLines(switchNamespace, machines);
  for (const machine of machines) {
    if (!delayed) await layCable(switchNamespace, machine, LANS[0]);
    await plugIn(switchNamespace, machine, LANS[0], machine.address);
  }
}

async function startHosts({ dir, coordinator, hosts }, hostOptions) {
  const bin = join(dir, "bin");
  linkBareTools(bin);
  const clientKey = await prepareClient(coordinator, hosts);
  const start = async (host, index) => {
    host.hostKey = await prepareSshd(host, { bin, clientKey });
    if (hostOptions[index].known ?? true) trustHost(coordinator, host);
    await host.startSshd();
    await host.reachable();
  };
  const failure = (await Promise.allSettled(hosts.map(start))).find(({ status }) => status === "rejected");
  if (failure) throw failure.reason;
}

/**
 * Brings up a network; `down()` removes it. So does its deadline, or the end of this process unless `detached`.
 * - `hosts`: a count, or for each host `{login, known}`. `known: false` leaves it out of the client's known_hosts.
 * - `link`: true or `{megabits, roundTripMs}` gives each machine a cable of that rate, and any two that round trip.
 */
export async function createNetwork({ hosts = 3, link = false, lifetimeMs = 900_000, detached = false } = {}) {
  const reason = networkUnavailable();
  if (reason) throw new Error(reason);
  const hostOptions = Array.isArray(hosts) ? hosts : Array.from({ length: hosts }, () => ({}));
  if (hostOptions.length < 1 || hostOptions.length > MAX_HOSTS) throw new Error(`give 1 to ${MAX_HOSTS} hosts`);
  const network = new Network(randomBytes(4).toString("hex"), hostOptions);
  const machines = [network.coordinator, ...network.hosts];
  mkdirSync(network.dir, { mode: 0o755 });
  const namespaces = [...machines.map(({ namespace }) => namespace), network.switchNamespace];
  writeFileSync(join(network.dir, "namespaces"), namespaces.join("\n"));
  const limits = [Math.ceil(lifetimeMs / 1000), ...(detached ? [] : [process.pid])];
  daemon(["sh", besideThis("take-down.sh"), network.dir, ...limits], "/dev/null");
  try {
    await wire(network, Boolean(link));
    await startHosts(network, hostOptions);
    if (link) await network.setLink(link === true ? {} : link);
    return network;
  } catch (error) {
    await network.down();
    throw error;
  }
}
