import { type ClusterConfig, COORDINATOR_NAME, type WorkerConfig } from "../../coordinator/cluster/config.js";
import { connectWorker } from "../../coordinator/cluster/connect.js";
import { measureHop, measureLink } from "../../coordinator/cluster/measure-link.js";
import { toTitanError } from "../../core/errors.js";
import { coordinatorHost, onHost } from "../hosts.js";
import { askCoordinator } from "../remote/ask-coordinator.js";
import type { Dialog } from "../ssh/dialog.js";
import { linkFinding } from "./checks.js";
import { type Finding, failed, type NodeReport, warn } from "./finding.js";
import { THIS_MACHINE } from "./this-machine.js";

async function hopFinding(from: WorkerConfig, to: WorkerConfig): Promise<Finding> {
  try {
    const finding = linkFinding(await measureHop(await connectWorker(from), await connectWorker(to)));
    return { ...finding, check: "hop", detail: `to ${to.name}: ${finding.detail}` };
  } catch (thrown) {
    const { message, hint = "Run `titan up`." } = toTitanError(thrown);
    return warn("hop", `rows and weights for ${to.name} go through the coordinator: ${message}`, hint);
  }
}

/** Each worker also dials the next, so that each dials once and is dialled once. One at a time, since they share cables. */
export async function linksFromHere(workers: WorkerConfig[]): Promise<NodeReport[]> {
  const reports: NodeReport[] = [];
  for (const [at, worker] of workers.entries()) {
    const finding = await connectWorker(worker)
      .then((handle) => measureLink(handle))
      .then(linkFinding, (error: unknown) => failed("link", toTitanError(error)));
    const next = workers[(at + 1) % workers.length] as WorkerConfig;
    const hops = next === worker || finding.verdict === "fail" ? [] : [await hopFinding(worker, next)];
    reports.push({ name: worker.name, findings: [finding, ...hops] });
  }
  return reports;
}

function onlyKnownThere({ name, checks }: { name: string; checks: Finding[] }): NodeReport {
  if (name === THIS_MACHINE) {
    return { name: COORDINATOR_NAME, findings: checks.filter(({ check }) => check === "back end") };
  }
  const links = checks.filter(({ check, verdict }) => check === "link" || (check === "worker" && verdict === "fail"));
  return {
    name,
    findings: [
      ...links.map((link) => ({ ...link, check: "link", detail: `from the coordinator: ${link.detail}` })),
      ...checks.filter(({ check }) => check === "hop"),
    ],
  };
}

/** The links that inference uses: those of `coordinator.host`, if there is one. */
export async function checkLinks(
  config: ClusterConfig,
  workers: WorkerConfig[],
  dialog: Dialog,
): Promise<NodeReport[]> {
  const host = coordinatorHost(config);
  if (!host || workers.length === 0) return linksFromHere(workers);
  return onHost(host, dialog, async (there) => {
    const nodes = await askCoordinator<{ name: string; checks: Finding[] }>(
      there,
      config,
      ["doctor", "--no-ssh"],
      workers,
    );
    return nodes.map(onlyKnownThere);
  }).catch((thrown: unknown) => {
    const error = toTitanError(thrown);
    if (error.code === "cancelled") throw error;
    const unknown = warn("link", `not measured: ${error.message}`, "Run `titan up --nodes coordinator`.");
    return workers.map(({ name }) => ({ name, findings: [unknown] }));
  });
}
