import type { Command } from "commander";
import { log } from "../../core/log.js";
import { formatBytes, parseDuration } from "../../core/units.js";
import { type Outcome, selectHosts } from "../../deploy/hosts.js";
import { rebootWarning } from "../../deploy/service/manager.js";
import { SERVICE_KINDS, type ServiceKind } from "../../deploy/service/service.js";
import { type UpResult, up } from "../../deploy/up.js";
import { flagValue, oneOf } from "../../library/parsers.js";
import { errorJson, reportFailures } from "../host-report.js";
import { formatTable, printJson } from "../output.js";
import { addSshFlags, openDialog, type SshFlags } from "../ssh-flags.js";

const DEFAULT_TIMEOUT = "60s";

interface Flags extends SshFlags {
  service?: ServiceKind;
  reinstall?: boolean;
  timeout?: number;
}

function toJson({ name, value, error }: Outcome<UpResult>): object {
  return {
    name,
    result: value?.change ?? "failed",
    release: value?.release ?? null,
    sent_bytes: value?.sentBytes ?? null,
    service: value?.service?.kind ?? null,
    returns_at: value?.service?.returns ?? null,
    node_id: value?.hello?.nodeId ?? null,
    backend: value?.hello?.backend ?? null,
    error: errorJson(error),
  };
}

function toRow({ name, value }: Outcome<UpResult>): string[] {
  if (!value) return [name, "failed"];
  const { change, hello, service, sentBytes } = value;
  const budget = hello ? formatBytes(hello.budgetBytes) : "";
  return [name, change, hello?.backend ?? "", budget, service?.kind ?? "", formatBytes(sentBytes)];
}

/** Each warning once, with the names of the nodes that it concerns. */
function warn(outcomes: Outcome<UpResult>[]): void {
  const concerned = new Map<string, string[]>();
  const add = (text: string, name: string): void => void concerned.set(text, [...(concerned.get(text) ?? []), name]);
  for (const { name, value } of outcomes) {
    const reboot = value?.service && rebootWarning(value.os, value.service.returns);
    if (reboot) add(`${reboot.problem}. ${reboot.fix}`, name);
    if (value?.hello?.draining) add("drained, so it gets no work until `titan drain --undo NODE`.", name);
  }
  for (const [text, names] of concerned) log.warn(`${names.join(", ")}: ${text}`);
}

async function run(flags: Flags): Promise<void> {
  const { config, hosts } = await selectHosts(flags.cluster, flags.nodes);
  const timeoutMs = flags.timeout ?? parseDuration(DEFAULT_TIMEOUT);
  const outcomes = await up(config, hosts, { ...flags, timeoutMs, dialog: openDialog(flags) });
  if (flags.json) printJson({ nodes: outcomes.map(toJson) });
  else
    process.stdout.write(formatTable(["node", "result", "back end", "memory", "service", "sent"], outcomes.map(toRow)));
  warn(outcomes);
  reportFailures(outcomes);
}

export function register(program: Command): void {
  addSshFlags(program.command("up"))
    .description("install or update Titan on the cluster's machines over ssh, and start their workers")
    .option("--service <kind>", `${SERVICE_KINDS.join(", ")} (default: the best there)`, oneOf(SERVICE_KINDS))
    .option("--reinstall", "send every file again, in place of damaged ones")
    .option(
      "--timeout <time>",
      `how long a worker may take to answer (default: ${DEFAULT_TIMEOUT})`,
      flagValue(parseDuration),
    )
    .addHelpText("after", "\nExamples:\n  titan up\n  titan up --nodes studio,mini --accept-new-host-keys")
    .action(run);
}
