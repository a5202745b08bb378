import { type Command, Option } from "commander";
import { loadClusterConfig } from "../../coordinator/cluster/config.js";
import { TitanError } from "../../core/errors.js";
import type { Installation } from "../../deploy/host/installation.js";
import { coordinatorHost, onHost } from "../../deploy/hosts.js";
import { type Job, listJobs, showJob, stopJob } from "../../deploy/remote/jobs.js";
import { addClusterFileFlag } from "../node-flags.js";
import { formatTable, printJson } from "../output.js";
import { openDialog } from "../ssh-flags.js";

interface Flags {
  cluster?: string;
  follow?: boolean;
  stop?: boolean;
  json?: boolean;
}

const stateOf = ({ running, exitCode }: Job): string => (running ? "running" : exitCode === null ? "lost" : "ended");

function printJobs(jobs: Job[], json: boolean | undefined): void {
  const described = jobs.map((job) => ({
    id: job.id,
    state: stateOf(job),
    exit_code: job.exitCode,
    command: job.command,
  }));
  const rows = described.map(({ id, state, exit_code, command }) => [id, state, exit_code ?? "", command]);
  if (json) printJson({ jobs: described });
  else process.stdout.write(formatTable(["job", "state", "exit code", "command"], rows));
}

async function findJob(there: Installation, id: string): Promise<Job> {
  const job = (await listJobs(there)).find((candidate) => candidate.id === id);
  if (job) return job;
  throw new TitanError("not_found", `there is no job "${id}"`, { hint: "`titan jobs` lists them." });
}

async function handle(there: Installation, id: string | undefined, flags: Flags): Promise<void> {
  if (id === undefined) return printJobs(await listJobs(there), flags.json);
  await findJob(there, id);
  if (flags.stop) await stopJob(there, id);
  if (flags.stop || flags.json) return printJobs([await findJob(there, id)], flags.json);
  await showJob(there, id, flags.follow ?? false);
  if (flags.follow) process.exitCode = (await findJob(there, id)).exitCode ?? 1;
}

async function run(id: string | undefined, flags: Flags): Promise<void> {
  if (id === undefined && (flags.follow || flags.stop)) {
    throw new TitanError("invalid_input", "--follow and --stop need a job", { hint: "`titan jobs` lists them." });
  }
  const config = await loadClusterConfig(flags.cluster);
  const host = config && coordinatorHost(config);
  if (host) return onHost(host, openDialog({}), (there) => handle(there, id, flags));
  throw new TitanError("not_found", "jobs run on another machine, and none is named", {
    hint: "Set coordinator.host in the cluster file, and run `titan up`.",
  });
}

export function register(program: Command): void {
  addClusterFileFlag(program.command("jobs"))
    .description("list, read or stop the commands that --detach left running on coordinator.host")
    .argument("[job]", "print this job's output")
    .addOption(
      new Option("-f, --follow", "keep printing until it ends, and exit as it did").conflicts(["stop", "json"]),
    )
    .option("--stop", "end it")
    .option("--json", "print JSON")
    .addHelpText("after", "\nExamples:\n  titan jobs\n  titan jobs 260114093000-7f3a --follow")
    .action(run);
}
