import { COORDINATOR_NAME } from "../../coordinator/cluster/config.js";
import type { WorkerHandle } from "../../coordinator/cluster/connect.js";
import { loadModel } from "../../coordinator/inference/load.js";
import type { LoadedModel } from "../../coordinator/inference/loaded-model.js";
import { withProbe } from "../../coordinator/inference/model-file.js";
import { describeNodes } from "../../coordinator/inference/nodes.js";
import type { LoadOptions } from "../../coordinator/inference/options.js";
import { checkFits, makePrompt } from "../../coordinator/inference/prompt.js";
import { log } from "../../core/log.js";
import type { OnProgress } from "../../core/progress.js";
import { launchWorker } from "../bench/launch/lead.js";
import { reachAt } from "../bench/launch/run-launch.js";
import type { WorkloadPrompt } from "../common/workload.js";
import { type Comparison, compareWith, type Trace, traceAnswer } from "./logit-trace.js";
import { openRelay } from "./relay.js";
import { cacheBytes, SMALL_CACHE, type Subject, spareBytes } from "./suite-arms.js";

/** The size of a batch changes low bits, so every load of a trial has the same. */
const CHUNK_TOKENS = 128;

/** One way to load the model, to be compared with the reference. */
export interface Variant {
  label: string;
  workers: WorkerHandle[];
  options: LoadOptions;
}

export interface Trial extends Comparison {
  label: string;
  /** Whether low bits may differ for good reason: on a GPU, or between chips. */
  inexact: boolean;
  /** The workers that had a share, and were lost or computed nothing. */
  idle: string[];
  /** The nodes whose results are off, if `isOff` said that any are. */
  culprits: string[];
}

export type IsOff = (comparison: Comparison, inexact: boolean) => boolean;

function isInexact({ plan: { device }, links }: LoadedModel, workers: WorkerHandle[]): boolean {
  const used = workers.filter((_, at) => links[at + 1]).map(({ hello }) => hello);
  return (
    device.backend !== "cpu" || used.some((hello) => hello.backend !== "cpu" || hello.device !== device.description)
  );
}

/** Loads the model in different ways, in this process, and compares its logits with the reference's. */
export class Trials {
  readonly #subject: Subject;
  readonly #signal: AbortSignal;
  readonly #fixed: LoadOptions;
  #references: Trace[] = [];
  /** Such as "stock llama.cpp". */
  referenceName = "";

  private constructor(subject: Subject, ctx: number, signal: AbortSignal, onProgress: OnProgress) {
    this.#subject = subject;
    this.#signal = signal;
    // A hedged call would let the coordinator's results stand in for a worker's.
    this.#fixed = { ctx, chunk: CHUNK_TOKENS, hedge: false, remember: false, signal, onProgress };
  }

  /** Answers the prompts with stock llama.cpp where the model fits, else with the coordinator alone, streaming. */
  static async start(
    subject: Subject,
    asked: { prompts: WorkloadPrompt[]; length: number; signal: AbortSignal; onProgress: OnProgress },
  ): Promise<Trials> {
    const { layout, options } = subject;
    const { length, signal, onProgress } = asked;
    const prompts = await withProbe(layout, options, (probe) =>
      Promise.all(
        asked.prompts.map(async ({ id, input }) => ({ id, prompt: (await makePrompt(probe, input)).tokens })),
      ),
    );
    const ctx = Math.max(CHUNK_TOKENS, ...prompts.map(({ prompt }) => prompt.length + length));
    checkFits(ctx, Math.max(CHUNK_TOKENS, layout.contextLength), layout.contextLength);
    const trials = new Trials(subject, ctx, signal, onProgress);
    const stock = layout.expertBytes + ctx * layout.kvBytesPerToken <= spareBytes(subject);
    trials.referenceName = stock ? "stock llama.cpp" : "the coordinator alone";
    const streaming: LoadOptions = {
      placement: "local",
      memory: { kind: "bytes", bytes: cacheBytes(subject, 2 * SMALL_CACHE, 1) },
    };
    const reference: LoadOptions = {
      backend: options.backend,
      threads: options.threads,
      cacheType: options.cacheType,
      wire: "exact",
      ...(stock ? { stock } : streaming),
    };
    await trials.#with(
      { label: `the reference, ${trials.referenceName}`, workers: [], options: reference },
      async (model) => {
        for (const prompt of prompts) trials.#references.push(await traceAnswer(model, prompt, { length, signal }));
      },
    );
    return trials;
  }

  async #with<Result>(
    { label, workers, options }: Variant,
    use: (model: LoadedModel) => Promise<Result>,
  ): Promise<Result> {
    log.info(`checking ${label}`);
    const connected = { workers, absent: [], close: async () => {} };
    const model = await loadModel(this.#subject.layout, { ...options, ...this.#fixed, connected });
    try {
      return await use(model);
    } finally {
      await model.close();
    }
  }

  /** Tries the coordinator alone and then with each worker. It can compute any expert, so nothing is loaded again. */
  async #blame(model: LoadedModel, isOff: (comparison: Comparison) => boolean): Promise<string[]> {
    const linked = describeNodes(model).flatMap(({ state }, node) => (node > 0 && state === "ready" ? [node] : []));
    const nameOf = (node: number): string => model.cluster.workers[node - 1]?.name ?? COORDINATOR_NAME;
    if (linked.length === 0 || model.topology.placement?.kind === "stages") return [0, ...linked].map(nameOf);
    const culprits: string[] = [];
    for (const only of [0, ...linked]) {
      for (const node of linked) model.engine.setLinked(node, node === only, false);
      if (!isOff(await compareWith(model, this.#references, { signal: this.#signal }))) continue;
      culprits.push(nameOf(only));
      if (only === 0) break;
    }
    return culprits;
  }

  run(variant: Variant, isOff: IsOff): Promise<Trial> {
    return this.#with(variant, async (model) => {
      const comparison = await compareWith(model, this.#references, { signal: this.#signal });
      const inexact = isInexact(model, variant.workers);
      const { nodes } = model.usage();
      const idle = variant.workers.filter(
        (_, at) => model.links[at + 1] && (nodes[at + 1]?.losses || !nodes[at + 1]?.expertRows),
      );
      const culprits = isOff(comparison, inexact) ? await this.#blame(model, (part) => isOff(part, inexact)) : [];
      return { ...comparison, label: variant.label, inexact, idle: idle.map(({ name }) => name), culprits };
    });
  }

  /** Answers once undisturbed, and again while the first worker's connections are cut halfway. */
  async dropWorker(
    variant: Variant,
  ): Promise<Comparison & { inexact: boolean; atToken: number; served: boolean; lost: boolean }> {
    const [dropped, ...others] = variant.workers as [WorkerHandle, ...WorkerHandle[]];
    const relay = await openRelay(dropped.address);
    const { level } = log;
    try {
      const workers = [await reachAt({ ...launchWorker(dropped), address: relay.address }), ...others];
      return await this.#with({ ...variant, workers }, async (model) => {
        const [first] = this.#references as [Trace];
        const tracing = { length: first.steps.length, signal: this.#signal };
        const undisturbed = await traceAnswer(model, first, tracing);
        const before = model.usage().nodes[1];
        const atToken = Math.ceil(tracing.length / 2);
        const beforeStep = (step: number): void => void (step === atToken && relay.cutAtNextCall());
        // The loss is meant, so the user is spared its warning.
        if (log.isLevelEnabled("warn") && !log.isLevelEnabled("debug")) log.level = "error";
        const comparison = await compareWith(model, [undisturbed], { ...tracing, beforeStep });
        const served = Boolean(before?.expertRows) && !before?.losses;
        return {
          ...comparison,
          // A lost stage's KV cache is computed again in batches, which changes low bits.
          inexact: isInexact(model, workers) || model.topology.placement?.kind === "stages",
          atToken,
          served,
          lost: Boolean(model.usage().nodes[1]?.losses),
        };
      });
    } finally {
      relay.cut();
      log.level = level;
    }
  }
}
