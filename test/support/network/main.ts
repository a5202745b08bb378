import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { Command } from "commander";
import { runToExit } from "../../../cli/exit.js";
import { formatTable } from "../../../cli/output.js";
import { TitanError } from "../../../core/errors.js";
import { parseDuration } from "../../../core/units.js";
import { flagValue, integerIn, numberIn } from "../../../library/parsers.js";
import { GIGABIT } from "./link.js";
import { Machine } from "./machine.js";
import { createNetwork, MAX_HOSTS, networkDir, networkUnavailable, takeDown } from "./network.js";

function existingDir(name) {
  if (/^[0-9a-f]{8}$/.test(name) && existsSync(networkDir(name))) return networkDir(name);
  throw new TitanError("not_found", `there is no test network ${name}`, { hint: "Give the name that `up` printed." });
}

async function up({ hosts, passwordHosts, link, megabits, roundTripMs, lifetime = 3_600_000 }) {
  const reason = networkUnavailable();
  if (reason) throw new TitanError("unavailable", reason);
  const network = await createNetwork({
    hosts: Array.from({ length: hosts }, (_, index) => ({ login: index < hosts - passwordHosts ? "key" : "password" })),
    link: link && { megabits, roundTripMs },
    lifetimeMs: lifetime,
    detached: true,
  });
  const login = (host) => (host.login === "key" ? "key" : `password "${host.password}"`);
  const rows = network.hosts.map((host) => [host.name, `${host.user}@${host.address}`, login(host), host.home]);
  process.stderr.write(formatTable(["host", "address", "login", "home"], rows));
  if (link) process.stderr.write(`link: ${megabits} Mbit/s, ping ${network.link.roundTripMs} ms\n`);
  process.stdout.write(`${network.name}\n`);
}

function exec(name, machineName, command) {
  const dir = join(existingDir(name), machineName);
  if (!existsSync(join(dir, "etc"))) throw new TitanError("not_found", `${name} has no machine ${machineName}`);
  const machine = new Machine({ namespace: `titan-${name}-${machineName}`, dir, home: join(dir, "home") });
  const [program, ...args] = machine.wrap(command);
  process.exitCode = spawnSync(program, args, { stdio: "inherit", env: machine.env() }).status ?? 1;
}

await runToExit(async () => {
  const program = new Command("npm run -s network --").enablePositionalOptions().exitOverride();
  program
    .command("up")
    .description("bring up a test network and print its name")
    .option("--hosts <n>", "hosts with sshd", integerIn(1, MAX_HOSTS), 3)
    .option("--password-hosts <n>", "how many of them take only a password", integerIn(0, MAX_HOSTS), 0)
    .option("--megabits <n>", "the link's rate", numberIn(1, 100_000), GIGABIT.megabits)
    .option("--round-trip-ms <n>", "the link's round trip", numberIn(0, 400), GIGABIT.roundTripMs)
    .option("--no-link", "no limit of rate, and no delay")
    .option("--lifetime <time>", "when it takes itself down (default: 1h)", flagValue(parseDuration))
    .action(up);
  program
    .command("exec <name> <machine> <command...>")
    .description("run a command on coordinator, host1, host2...")
    .passThroughOptions()
    .action(exec);
  program
    .command("down <name>")
    .description("end the network's processes and remove it")
    .action(async (name) => {
      existingDir(name);
      await takeDown(name);
    });
  await program.parseAsync();
});
