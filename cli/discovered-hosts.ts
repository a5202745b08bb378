import { isThisMachine } from "../coordinator/cluster/discovery.js";
import { localNetworkHint } from "../coordinator/cluster/local-network-macos.js";
import type { DiscoveredHost } from "../coordinator/cluster/mdns-answers.js";
import { clusterId, readKeyFile } from "../proto/key-files.js";
import { formatTable } from "./output.js";

export function ownClusterId(): string | undefined {
  const keys = readKeyFile("coordinator");
  return keys && clusterId(keys);
}

/** Numbered, for choosing from. */
export function formatHosts(hosts: DiscoveredHost[]): string {
  const own = ownClusterId();
  const rows = hosts.map((host, index) => {
    const { name, addresses, sshPort, worker } = host;
    return [
      index + 1,
      isThisMachine(host) ? `${name} (this machine)` : name,
      addresses.join(", "),
      sshPort ? `port ${sshPort}` : "-",
      worker ? `port ${worker.port}, ${worker.version}, ${worker.cluster === own ? "this" : "another"} cluster` : "-",
    ];
  });
  return formatTable(["#", "name", "addresses", "ssh", "worker"], rows);
}

export function nothingFound(): string {
  return [
    "No machine answered. On each Mac, turn on Remote Login in System Settings > General > Sharing.",
    localNetworkHint(),
    "Where the network blocks mDNS, name the hosts: titan init HOST...",
  ]
    .filter(Boolean)
    .join("\n");
}
