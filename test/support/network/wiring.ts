import { ip, tool } from "./tools.js";

/** From the range set aside for benchmarks, which no real host has. The second is a direct cable with no delay. */
export const LANS = [
  { bridge: "lan0", device: "eth0", prefix: "198.18.77" },
  { bridge: "lan1", device: "eth1", prefix: "198.18.78" },
];

export const addressOn = (lan, number) => `${lan.prefix}.${number}`;

/** The switch's end of a machine's cable. */
export const portOf = (machine, lan) => `${lan.bridge}-${machine.name.slice(0, 10)}`;

export async function addSwitch(namespace) {
  await tool("ip", "netns", "add", namespace);
  for (const { bridge } of LANS) await ip(namespace, `link add name ${bridge} up type bridge mcast_snooping 0`);
}

export function layCable(switchNamespace, machine, lan) {
  const peer = `peer name ${lan.device} netns ${machine.namespace}`;
  return ip(switchNamespace, `link add name ${portOf(machine, lan)} type veth ${peer}`);
}

/** Replaces the device's address. There is a route for multicast, and none out. */
export async function assignAddress(machine, lan, address) {
  const { device } = lan;
  await ip(
    machine.namespace,
    `-4 address flush dev ${device}`,
    `address add ${address}/24 dev ${device}`,
    `link set ${device} up`,
    `route replace 224.0.0.0/4 dev ${device} metric ${LANS.indexOf(lan)}`,
  );
}

export async function plugIn(switchNamespace, machine, lan, address) {
  await ip(switchNamespace, `link set ${portOf(machine, lan)} master ${lan.bridge} up`);
  await assignAddress(machine, lan, address);
}
