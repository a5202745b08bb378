// `titan check-gpu` with a deeper model to time.
// npx tsx test/benchmarks/gpu.ts [BACKEND] [LAYERS] [FLAGS]
import { spawnSync } from "node:child_process";
import { cliScript } from "../../core/paths.js";

const [backend = "auto", layers = "12", ...flags] = process.argv.slice(2);
const args = [cliScript, "check-gpu", "--backend", backend, "--layers", layers, ...flags];
process.exitCode = spawnSync(process.execPath, args, { stdio: "inherit", timeout: 3600_000 }).status ?? 1;
