import { COORDINATOR_NAME } from "../../coordinator/cluster/config.js";
import type { Cluster, WorkerHandle } from "../../coordinator/cluster/connect.js";
import type { LoadOptions } from "../../coordinator/inference/options.js";
import { TitanError } from "../../core/errors.js";
import { nearest, sameName } from "../../core/nearest.js";
import type { ArmSpec } from "./matrix.js";
import { type EngineSettings, engineOptions } from "./settings.js";

/** An arm with its machines and its options settled. */
export interface Arm extends ArmSpec {
  /** Undefined for the coordinator. */
  leader: WorkerHandle | undefined;
  workers: WorkerHandle[];
  options: LoadOptions;
  concurrency: number;
}

function workerNamed({ workers, absent }: Cluster, name: string): WorkerHandle {
  const worker = workers.find((candidate) => sameName(candidate.name, name));
  if (worker) return worker;
  const known = workers.map((candidate) => candidate.name);
  throw (
    absent.find((away) => sameName(away.name, name))?.error ??
    new TitanError("invalid_input", `there is no worker named "${name}"`, {
      hint: known.length
        ? `Did you mean "${nearest(name, known)}"? The workers are ${known.join(", ")}.`
        : "Name a cluster file with --cluster, or pass --local-workers N.",
    })
  );
}

/** `nodes` is a count that includes the leader, `all`, or names joined by `+`. A count takes the next in the file. */
function workersOf(cluster: Cluster, leader: WorkerHandle | undefined, nodes: string): WorkerHandle[] {
  const at = leader ? cluster.workers.indexOf(leader) : cluster.workers.length;
  const others = [...cluster.workers.slice(at + 1), ...cluster.workers.slice(0, at)];
  if (sameName(nodes, "all")) return others;
  if (!/^\d+$/.test(nodes)) {
    const names = nodes.split("+").filter((name) => leader || !sameName(name.trim(), COORDINATOR_NAME));
    const named = names.map((name) => workerNamed(cluster, name.trim()));
    return others.filter((worker) => named.includes(worker));
  }
  if (Number(nodes) >= 1 && Number(nodes) <= others.length + 1) return others.slice(0, Number(nodes) - 1);
  throw new TitanError("invalid_input", `nodes=${nodes}, but the leader has ${others.length} workers to use`, {
    hint: `The count includes the leader: give 1 to ${others.length + 1}, or start more workers.`,
  });
}

function optionsOf(spec: ArmSpec, base: LoadOptions, engine: EngineSettings): LoadOptions {
  const own = engineOptions(spec.settings, engine);
  const budgeted = own.memory !== undefined || own.workerMemory !== undefined;
  if (budgeted && own.capacity !== undefined) {
    throw new TitanError("invalid_input", `the arm ${spec.label} sets both memory and capacity`, {
      hint: "Vary them in separate arms.",
    });
  }
  const overruled = budgeted ? { capacity: undefined } : own.capacity && { memory: undefined, workerMemory: undefined };
  const cold = spec.settings.start ? spec.settings.start === "cold" : base.cold;
  return { ...base, ...overruled, ...own, cold };
}

/** What the leader's own configuration says, where the arm says nothing. */
export function withLeaderDefaults(options: LoadOptions, cluster: Cluster, leader?: WorkerHandle): LoadOptions {
  const own = leader ? leader.config : cluster.config?.coordinator;
  return {
    ...options,
    backend: options.backend ?? (leader?.hello.backend as LoadOptions["backend"]) ?? own?.backend,
    threads: options.threads ?? (leader?.hello.threads || own?.threads),
    memory: options.memory ?? (options.capacity === undefined ? own?.memory : undefined),
  };
}

export function settleArm(spec: ArmSpec, cluster: Cluster, base: LoadOptions, engine: EngineSettings): Arm {
  const { leader: name = COORDINATOR_NAME, nodes, url, concurrency = 1 } = spec.settings;
  const settled = { ...spec, concurrency: Number(concurrency) };
  if (url) return { ...settled, leader: undefined, workers: [], options: {} };
  const leader = sameName(name, COORDINATOR_NAME) ? undefined : workerNamed(cluster, name);
  const options = withLeaderDefaults(optionsOf(spec, base, engine), cluster, leader);
  if (
    leader &&
    [options.placement, options.predictor, options.speculate].some((choice) => typeof choice === "object")
  ) {
    throw new TitanError(
      "invalid_input",
      `${leader.name} leads ${spec.label}, and cannot read a plan file, a predictor or a draft model here`,
      {
        hint: "Name a kind of placement, a built-in predictor and ngram speculation for that arm.",
      },
    );
  }
  const offered = workersOf(cluster, leader, nodes ?? (leader ? "1" : "all"));
  const workers = options.stock || options.placement === "local" ? [] : offered;
  if (workers.length === 0 && (nodes !== undefined || leader)) options.placement = "local";
  return { ...settled, leader, workers, options };
}
