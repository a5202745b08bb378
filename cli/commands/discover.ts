import type { Command } from "commander";
import { DISCOVERY_MS, discoverHosts, isThisMachine } from "../../coordinator/cluster/discovery.js";
import type { DiscoveredHost } from "../../coordinator/cluster/mdns-answers.js";
import { TitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { parseDuration } from "../../core/units.js";
import { flagValue } from "../../library/parsers.js";
import { formatHosts, nothingFound, ownClusterId } from "../discovered-hosts.js";
import { interruptSignal } from "../exit.js";
import { printJson } from "../output.js";

function parseTimeout(text: string): number {
  const timeoutMs = parseDuration(/^[\d.]+$/.test(text) ? `${text}s` : text);
  if (timeoutMs >= 100 && timeoutMs <= 600_000) return timeoutMs;
  throw new TitanError("invalid_input", "Give a time from 0.1s to 10 min.");
}

function toJson(host: DiscoveredHost, own: string | undefined): object {
  const { name, hostname, addresses, sshPort, worker } = host;
  return {
    name,
    hostname: hostname ?? null,
    addresses,
    this_machine: isThisMachine(host),
    ssh_port: sshPort ?? null,
    worker: worker
      ? { node_id: worker.nodeId, port: worker.port, version: worker.version, this_cluster: worker.cluster === own }
      : null,
  };
}

export function register(program: Command): void {
  program
    .command("discover")
    .description("list the Titan workers and ssh hosts on the local network")
    .option("--timeout <time>", `how long to listen (default: ${DISCOVERY_MS / 1000}s)`, flagValue(parseTimeout))
    .option("--json", "print JSON")
    .addHelpText("after", "\nThe list shows what machines say of themselves, unverified.")
    .addHelpText("after", "\nExample:\n  titan discover --timeout 10s")
    .action(async ({ timeout = DISCOVERY_MS, json }: { timeout?: number; json?: boolean }) => {
      const own = ownClusterId();
      const hosts = await discoverHosts({ timeoutMs: timeout, signal: interruptSignal() });
      if (hosts.length === 0) log.info(nothingFound());
      if (json) printJson({ hosts: hosts.map((host) => toJson(host, own)) });
      else if (hosts.length > 0) process.stdout.write(formatHosts(hosts));
    });
}
