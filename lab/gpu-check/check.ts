import { mkdir, mkdtemp, rm } from "node:fs/promises";
import { titanHome, titanVersion } from "../../core/paths.js";
import type { ModelOptions } from "../../models/generated/generate.js";
import type { BackendChoice } from "../../native/addon.js";
import { ENGINE_BUILD } from "../../native/locations.js";
import { titanCommit } from "../bench/results/provenance.js";
import { anonymise, describeMachine, type Machine } from "./machine.js";
import { type Failure, Runner } from "./runner.js";
import { CHECKED_PATHS, type Path, type Tasks, TIMED_PATHS } from "./tasks.js";

/**
 * For the median token of each phase, since a router with a bias can still be tipped for a token in a hundred.
 * On a CPU, rounding alone reaches 0.002 in these models, and one dead expert in each layer gives about 0.1.
 */
export const MAX_MEDIAN_KL = 0.02;

export type Check = { model: string; path: Path } & (
  | ({ verdict: "pass" | "differs" } & Tasks["compare"]["answer"])
  | { verdict: "skipped"; problem: string }
  | Failure
);
export type Timing = { path: Path } & (({ verdict: "pass" } & Tasks["time"]["answer"]) | Failure);

export interface GpuReport {
  version: 1;
  time: string;
  /** `unfinished` is what a run leaves that was interrupted, or that took the machine down. */
  verdict: "pass" | "fail" | "unfinished";
  machine: Machine;
  versions: { titan: string; commit: string | null; engine: string; node: string };
  devices: { backend: string; description: string; own_memory: boolean; total_bytes: number }[];
  /** The one that was checked. If none could be, `no_device` says why. */
  backend: string | null;
  no_device?: Failure;
  max_median_kl: number;
  checks: Check[];
  timed_layers: number | null;
  speeds: Timing[];
}

export interface CheckOptions {
  backend: BackendChoice;
  /** Keys of `MODELS`. */
  models: string[];
  /** The shape of the model to time, if any. */
  timed?: ModelOptions | undefined;
  /** On the CPU, while timing. */
  threads?: number | undefined;
  /** For each check. */
  timeoutMs: number;
  /** Called before each step with the report so far. */
  onStep?: ((step: string, report: GpuReport) => Promise<void>) | undefined;
  signal?: AbortSignal | undefined;
}

function anonymous({ verdict, problem, log }: Failure): Failure {
  return { verdict, problem: anonymise(problem), log: log.map(anonymise) };
}

/** How far llama.cpp is from itself is no fault of a path. */
function judge(path: Path, answer: Tasks["compare"]["answer"]): "pass" | "differs" {
  return path === "stock" || Math.max(answer.prefill.median_kl, answer.decode.median_kl) <= MAX_MEDIAN_KL
    ? "pass"
    : "differs";
}

async function fill(report: GpuReport, runner: Runner, options: CheckOptions): Promise<void> {
  const { backend, models, timed, onStep, signal } = options;
  await onStep?.("Looking for a GPU", report);
  const found = await runner.run("devices", { backend }, signal);
  if (!("answer" in found)) {
    report.no_device = anonymous(found);
    return;
  }
  report.devices = found.answer.all.map(({ backend, description, hasOwnMemory, totalBytes }) => {
    return { backend, description, own_memory: hasOwnMemory, total_bytes: totalBytes };
  });
  if (backend === "auto" && found.answer.chosen.backend === "cpu") {
    const problem = "no GPU was found. `titan doctor` may say why, and --backend cpu checks the CPU instead.";
    report.no_device = { verdict: "error", problem, log: [] };
    return;
  }
  report.backend = found.answer.chosen.backend;

  for (const [at, model] of models.entries()) {
    await onStep?.(`Checking ${model} (${at + 1} of ${models.length})`, report);
    let hasReference = true;
    for (const path of CHECKED_PATHS) {
      if (!hasReference) {
        report.checks.push({ model, path, verdict: "skipped", problem: "stock llama.cpp failed on this model" });
        continue;
      }
      const outcome = await runner.run("compare", { backend, model, path }, signal);
      const result =
        "answer" in outcome ? { verdict: judge(path, outcome.answer), ...outcome.answer } : anonymous(outcome);
      report.checks.push({ model, path, ...result });
      hasReference = "answer" in outcome || path !== "stock";
    }
  }
  if (!timed) return;
  // The checks' workers have one thread each.
  await runner.stop();
  // Beside a GPU, the two models' idle threads would only spin against each other.
  const threads = options.threads ?? (report.backend === "cpu" ? undefined : 1);
  for (const path of TIMED_PATHS) {
    await onStep?.(`Timing ${path}`, report);
    const outcome = await runner.run("time", { backend, threads, shape: timed, path }, signal);
    report.speeds.push({
      path,
      ...("answer" in outcome ? { verdict: "pass", ...outcome.answer } : anonymous(outcome)),
    });
  }
}

/** Compares each of Titan's paths with stock llama.cpp on one device, on models that it generates and then removes. */
export async function checkGpu(options: CheckOptions): Promise<GpuReport> {
  const report: GpuReport = {
    version: 1,
    time: new Date().toISOString(),
    verdict: "unfinished",
    machine: describeMachine(),
    versions: { titan: titanVersion, commit: titanCommit(), engine: ENGINE_BUILD, node: process.versions.node },
    devices: [],
    backend: null,
    max_median_kl: MAX_MEDIAN_KL,
    checks: [],
    timed_layers: options.timed?.layers ?? null,
    speeds: [],
  };
  await mkdir(titanHome("cache"), { recursive: true });
  const home = await mkdtemp(titanHome("cache", "check-gpu-"));
  const runner = new Runner(home, options.timeoutMs);
  try {
    await fill(report, runner, options);
  } finally {
    await runner.stop();
    // The workers end a moment after their parent, and may still write.
    await rm(home, { recursive: true, force: true, maxRetries: 10 });
  }
  const passed = !report.no_device && [...report.checks, ...report.speeds].every(({ verdict }) => verdict === "pass");
  return { ...report, verdict: passed ? "pass" : "fail" };
}
