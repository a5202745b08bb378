import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { connect, createServer } from "node:net";
import { availableParallelism, tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { cliScript } from "../../core/paths.js";
import { median } from "../../core/statistics.js";
import { watchChild } from "../../test/support/cli.js";
import { GIGABIT } from "../../test/support/network/link.js";
import { createNetwork, networkUnavailable } from "../../test/support/network/network.js";
import { converse, LIFETIME_MS, relayProgram } from "./programs.js";

const LIFTED = { megabits: 100_000, roundTripMs: 0 };
/** With this many cores, the relay gets one to itself. */
const CORES_TO_SPIN = 8;
const DIAL_FROM = fileURLToPath(new URL("dial-from.cjs", import.meta.url));

async function namespaces(hosts) {
  const network = await createNetwork({ hosts, link: true, lifetimeMs: LIFETIME_MS });
  let lastPort = 20_000;
  return {
    coordinator: network.coordinator,
    hosts: network.hosts,
    freePort: async () => ++lastPort,
    portTo: async (port) => port,
    setLink: (link) => network.setLink(link),
    describe: async () => `the test network (1 Gbit/s, ping ${network.link.roundTripMs.toFixed(2)} ms)`,
    close: () => network.down(),
  };
}

async function listening(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server.address().port;
}

/** The median time of a one-byte echo, through the relay if `portTo` is given. */
async function echoMs(portTo = async (port) => port) {
  const server = createServer({ noDelay: true }, (socket) => socket.pipe(socket));
  const socket = connect({ host: "127.0.0.1", port: await portTo(await listening(server)), noDelay: true });
  const times = [];
  for (let round = 0; round < 200; round++) {
    const startMs = performance.now();
    socket.write("x");
    await once(socket, "data");
    times.push(performance.now() - startMs);
  }
  socket.end();
  server.close();
  return median(times);
}

async function relayed(hostCount) {
  const folder = mkdtempSync(join(tmpdir(), "titan-compare-"));
  const children = [];
  const close = () => {
    for (const child of children) child.kill("SIGKILL");
    rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
  };
  process.once("exit", close);
  const [coordinator, ...hosts] = Array.from({ length: 1 + hostCount }, (_, at) => {
    const name = at === 0 ? "coordinator" : `host${at}`;
    const titanHome = join(folder, name);
    const { TITAN_KEYS, ...env } = { ...process.env, TITAN_HOME: titanHome, RELAY_SOURCE: `127.0.0.${at + 1}` };
    if (at > 0) env.NODE_OPTIONS = `${env.NODE_OPTIONS ?? ""} --require ${JSON.stringify(DIAL_FROM)}`;
    const start = ([program, ...args], { timeoutMs }) => {
      children.push(spawn(program, args.map(String), { cwd: folder, env, timeout: timeoutMs, killSignal: "SIGKILL" }));
      return watchChild(children.at(-1));
    };
    return { name, address: "127.0.0.1", titanHome, start };
  });
  const relay = converse(coordinator, [relayProgram(), Number(availableParallelism() >= CORES_TO_SPIN)]);
  let asked = Promise.resolve();
  const ask = (...words) => {
    asked = asked.then(() => relay.ask(...words));
    return asked;
  };
  const portTo = (port, host = hosts[0]) => ask("open", port, 2 + hosts.indexOf(host));
  // As on the test network, the delay is corrected for what the kernel adds.
  const directMs = await echoMs();
  const addedMs = async () => (await echoMs(portTo)) - directMs;
  const excessMs = Math.min(GIGABIT.roundTripMs / 2, (await addedMs()) - GIGABIT.roundTripMs);
  const setLink = ({ megabits, roundTripMs }) => ask("link", megabits, 500 * Math.max(0, roundTripMs - excessMs));
  await setLink(GIGABIT);
  return {
    coordinator,
    hosts,
    async freePort() {
      const server = createServer();
      return listening(server).finally(() => server.close());
    },
    portTo,
    setLink,
    describe: async () => `a delaying relay (1 Gbit/s, ${(await addedMs()).toFixed(2)} ms added to a TCP echo)`,
    close,
  };
}

/** A coordinator and its hosts with a cluster's keys: on the test network, or else behind the relay. */
export async function openLab({ relay, hosts = 2 }) {
  const lab = relay || networkUnavailable() ? await relayed(hosts) : await namespaces(hosts);
  const joinFile = join(lab.coordinator.titanHome, "join.json");
  await converse(lab.coordinator, [process.execPath, cliScript, "init", "--json", "--join-file", joinFile]).hear();
  return {
    ...lab,
    joinFile,
    /** A port for a host to listen on, and the one by which the others reach that. */
    async ports(host) {
      const listen = await lab.freePort();
      return { listen, dial: await lab.portTo(listen, host) };
    },
    /** Takes the link's limits away while weights travel, which no row times. */
    async lifted(work) {
      await lab.setLink(LIFTED);
      return work().finally(() => lab.setLink(GIGABIT));
    },
  };
}
