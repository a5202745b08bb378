import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { statfs } from "node:fs/promises";
import { dirname } from "node:path";
import { promisify } from "node:util";
import { toTitanError } from "../../core/errors.js";
import { titanHome, titanVersion } from "../../core/paths.js";
import { addon } from "../../native/addon.js";
import { clusterId, readKeyFile } from "../../proto/key-files.js";
import {
  checkPlatform,
  describePlatform,
  MACHINE_QUERIES,
  type MachineFacts,
  machineFacts,
  parseAnswers,
  querying,
} from "../host/facts.js";
import type { Installation } from "../host/installation.js";
import { forEach, type Host, onHost } from "../hosts.js";
import { lastError } from "../logs.js";
import type { Dialog } from "../ssh/dialog.js";
import { type WorkerStatus, workerStatuses } from "../status.js";
import { backendFinding, diskFinding, portFinding, serviceFinding, workerFindings } from "./checks.js";
import { macFindings, macQueries } from "./checks-macos.js";
import { type Finding, fail, failed, ok, warn } from "./finding.js";

const LOCAL_TIMEOUT_MS = 30_000;

export interface NodeReport {
  name: string;
  findings: Finding[];
}

function attempt(check: string, run: () => Finding): Finding {
  try {
    return run();
  } catch (error) {
    return failed(check, toTitanError(error));
  }
}

const hasGpu = (machine?: MachineFacts): boolean => machine?.os === "darwin" || Boolean(machine?.gpus.length);

function systemFinding(machine: MachineFacts): Finding {
  return attempt("system", () => {
    checkPlatform(machine);
    return ok("system", `${describePlatform(machine)}, ${machine.os === "linux" ? "glibc " : ""}${machine.version}`);
  });
}

function keysFinding(): Finding {
  const keys = readKeyFile("coordinator");
  return keys
    ? ok("keys", `cluster ${clusterId(keys)}`)
    : fail("keys", "there are none", "Run `titan init`, then `titan up`.");
}

const existingPart = (path: string): string => (existsSync(path) ? path : existingPart(dirname(path)));

async function checkThisMachine(statuses: WorkerStatus[]): Promise<NodeReport> {
  const queries = { ...MACHINE_QUERIES, ...(process.platform === "darwin" && macQueries(process.execPath)) };
  const { stdout } = await promisify(execFile)("/bin/sh", ["-c", querying(queries)], { timeout: LOCAL_TIMEOUT_MS });
  const answer = parseAnswers(stdout);
  const machine = machineFacts(answer);
  const { bavail, bsize } = await statfs(existingPart(titanHome()));
  const sawNoRoute = statuses.some(({ error }) => error?.message.includes("EHOSTUNREACH"));
  const findings = [
    systemFinding(machine),
    ok("versions", `Titan ${titanVersion}, Node ${process.versions.node}`),
    attempt("back end", () => {
      const { backend, description } = addon().describeDevice("auto");
      return backendFinding(backend, description, hasGpu(machine));
    }),
    diskFinding(titanHome(), bavail * bsize, "Free some space, or set TITAN_HOME to a larger disk."),
    ...(statuses.some(({ address }) => !address?.startsWith("127.")) ? [attempt("keys", keysFinding)] : []),
    ...(machine.os === "darwin" ? macFindings({ answer, version: machine.version, sawNoRoute }) : []),
  ];
  return { name: "this machine", findings };
}

async function checkOverSsh(there: Installation, host: Host, status?: WorkerStatus): Promise<Finding[]> {
  const { machine, ssh, root } = there;
  const state = await there.state();
  const answers = status?.hello !== undefined;
  const node = `${root}/bin/node`;
  const findings = [
    ssh.password === undefined
      ? ok("ssh", `${ssh.host.user}@${ssh.host.hostName}`)
      : warn("ssh", "it needs a password", "Run `titan up`, and let it install a key."),
    systemFinding(machine),
  ];
  if (host.worker) findings.push(serviceFinding(machine.os, state, answers, (await lastError(there)).message));
  else
    findings.push(
      state.current
        ? ok("versions", `release ${state.current}`)
        : fail("versions", "Titan is not installed", "Run `titan up`."),
    );
  if (!answers) findings.push(diskFinding(machine.home, state.freeBytes, "Free some space there."));
  if (machine.os === "darwin") {
    const worker = status && { node, service: state.service, answers, budgetBytes: status.hello?.budgetBytes ?? 0 };
    findings.push(...macFindings({ answer: await there.query(macQueries(node)), version: machine.version, worker }));
  } else if (host.worker && (answers || (state.running && status?.error?.code === "unavailable"))) {
    findings.push(portFinding(host.worker.port, answers));
  }
  return findings;
}

/** Checks this machine and each host. It changes nothing on them. */
export async function doctor(hosts: Host[], dialog: Dialog): Promise<NodeReport[]> {
  const workers = hosts.flatMap(({ worker }) => worker ?? []);
  const asked = workerStatuses(workers);
  const statusOf = async (name: string): Promise<WorkerStatus | undefined> =>
    (await asked).find((status) => status.name === name);
  const [statuses, overSsh] = await Promise.all([
    asked,
    forEach(hosts, (host) =>
      onHost(host, dialog, async (there) => {
        return { machine: there.machine, findings: await checkOverSsh(there, host, await statusOf(host.name)) };
      }),
    ),
  ]);
  const reports = overSsh.map(({ name, value, error }): NodeReport => {
    const status = statuses.find((candidate) => candidate.name === name);
    // A worker that was started by hand needs no ssh.
    const noSsh = error ? [{ ...failed("ssh", error), ...(status?.hello && { verdict: "warn" as const }) }] : [];
    const ofWorker = status ? workerFindings(status, hasGpu(value?.machine)) : [];
    return { name, findings: [...noSsh, ...(value?.findings ?? []), ...ofWorker] };
  });
  return [await checkThisMachine(statuses), ...reports];
}
