import { lookup } from "node:dns/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { COORDINATOR_NAME, DEFAULT_WORKER_PORT } from "../coordinator/cluster/config.js";
import { DISCOVERY_MS, discoverHosts, isThisMachine } from "../coordinator/cluster/discovery.js";
import { parseUser } from "../coordinator/cluster/host.js";
import type { DiscoveredHost } from "../coordinator/cluster/mdns-answers.js";
import { TitanError, toTitanError } from "../core/errors.js";
import { log } from "../core/log.js";
import type { WorkerEntry } from "../deploy/cluster-text.js";
import { ask } from "./ask.js";
import { formatHosts, nothingFound } from "./discovered-hosts.js";

const LOOKUP_MS = 2000;

/** Reads `1 3`, `1,3-5`, `all` or nothing, and returns indexes from 0. */
export function parseChoice(text: string, count: number): number[] {
  const words = text
    .toLowerCase()
    .replace(/\s*-\s*/g, "-")
    .replace("all", `1-${count}`)
    .replace("none", "");
  const chosen = (words.match(/[^\s,]+/g) ?? []).flatMap((word) => {
    const [, from, to = from] = /^(\d+)(?:-(\d+))?$/.exec(word) ?? [];
    const [first, last] = [Number(from), Number(to)];
    if (first >= 1 && first <= last && last <= count) {
      return Array.from({ length: last - first + 1 }, (_, offset) => first - 1 + offset);
    }
    throw new TitanError("invalid_input", `"${word}" is not a number from 1 to ${count}`);
  });
  return [...new Set(chosen)];
}

async function askUntilValid<T>(question: string, parse: (answer: string) => T): Promise<T> {
  for (;;) {
    const answer = await ask(question);
    try {
      return parse(answer);
    } catch (error) {
      log.warn(toTitanError(error).message);
    }
  }
}

/** A name outlasts a DHCP lease, so it is preferred wherever this machine resolves it to the host. */
async function toEntry({ hostname, addresses, sshPort, worker }: DiscoveredHost): Promise<WorkerEntry> {
  const resolving = hostname ? lookup(hostname, { all: true, family: 4 }).catch(() => []) : [];
  const resolved = await Promise.race([resolving, sleep(LOOKUP_MS, [], { ref: false })]);
  const name = hostname?.replace(/\.local$/, "");
  return {
    host: hostname && resolved.some(({ address }) => addresses.includes(address)) ? hostname : String(addresses[0]),
    name: name?.toLowerCase() === COORDINATOR_NAME ? undefined : name,
    port: worker?.port === DEFAULT_WORKER_PORT ? undefined : worker?.port,
    ssh_port: sshPort === 22 ? undefined : sshPort,
  };
}

/** Searches the LAN, and asks on the terminal which machines to use. None is chosen unless the user names it. */
export async function chooseHosts(givenUser: string | undefined): Promise<WorkerEntry[]> {
  log.info("Searching the network...");
  let hosts: DiscoveredHost[];
  try {
    hosts = (await discoverHosts({ timeoutMs: DISCOVERY_MS })).filter((host) => !isThisMachine(host));
  } catch (thrown) {
    const { message, hint } = toTitanError(thrown);
    log.warn(`${message}. ${hint}`);
    return [];
  }
  if (hosts.length === 0) {
    log.info(nothingFound());
    return [];
  }
  process.stderr.write(formatHosts(hosts));
  const question = "Which should be workers? Numbers (1 3-5), all, or Enter for none: ";
  const indexes = await askUntilValid(question, (answer) => parseChoice(answer, hosts.length));
  const chosen = hosts.filter((_, index) => indexes.includes(index));
  let user = givenUser;
  if (!user && chosen.some(({ sshPort }) => sshPort)) {
    const parse = (answer: string): string | undefined => (answer ? parseUser(answer) : undefined);
    user = await askUntilValid("Your account's name on them, or Enter for ssh's default: ", parse);
  }
  return Promise.all(chosen.map(async (host) => ({ ...(await toEntry(host)), user })));
}
