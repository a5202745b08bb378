// Run inside the test network: prints where the cluster file's first worker is found.
import { findWorker } from "../../coordinator/cluster/addresses.js";
import { loadClusterConfig } from "../../coordinator/cluster/config.js";
import { handshake } from "../../coordinator/cluster/handshake.js";

const [config] = (await loadClusterConfig(process.argv[2])).workers;
const greet = (address, signal) => handshake(config.name, address, { signal, timeoutMs: 20_000 });
const found = await findWorker(config, greet).catch(({ message }) => ({ error: message }));
console.log(JSON.stringify(found));
