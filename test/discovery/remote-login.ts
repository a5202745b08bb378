// Run inside the test network: announces ssh as a Mac with Remote Login does.
import { hostname } from "node:os";
import { Bonjour } from "bonjour-service";

const service = { name: "Zoë's Mac", type: "ssh", port: 22, host: `${hostname()}.local`, probe: false };
new Bonjour().publish(service).on("up", () => console.log("up"));
