import { DEFAULT_READERS } from "../../coordinator/inference/options.js";
import type { PaperCluster } from "../../coordinator/placement/paper-cluster.js";
import { type PlacementChoice, type PlaceOptions, placeModel } from "../../coordinator/placement/place-model.js";
import { TitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { type Budget, formatBytes } from "../../core/units.js";
import type { ModelLayout } from "../../models/layout.js";
import { isFittedKind } from "../../models/routing/predictor-file.js";
import { measureSpeeds, type Speeds } from "./measure-speeds.js";
import { type PredictorChoice, predictorName, resolvePredictor } from "./predictors.js";
import { type Selection, select } from "./select.js";
import { type CacheSize, layoutOfTrace, likeMachines, oneMachine, type Setup } from "./setup.js";
import {
  computeOfRates,
  PRESET_EXPERT_BYTES,
  PRESET_LAYER_MS,
  parseStorage,
  presetCompute,
  type Storage,
  storageOfRate,
} from "./speeds.js";
import { runSweep, type Simulation, type Sweep } from "./sweep.js";
import { matchModel, type Trace } from "./trace.js";

const USUAL_FRACTIONS = [0.25, 0.5, 0.75];

/** The command line's flags have the same names. Each list is one axis of the sweep. */
export interface SimulateOptions
  extends Selection,
    Pick<PlaceOptions, "workerMemory" | "wire" | "threads" | "backend" | "signal"> {
  capacity?: number[] | undefined;
  memory?: Budget[] | undefined;
  policy?: Sweep["policies"] | undefined;
  predictor?: PredictorChoice[] | undefined;
  prefetchWidth?: Sweep["widths"] | undefined;
  readers?: number[] | undefined;
  storage?: (Storage | "measured")[] | undefined;
  /** So many more machines like the coordinator. */
  workers?: number[] | undefined;
  placement?: PlacementChoice[] | undefined;
  layerMs?: number | undefined;
  expertSize?: number | undefined;
  pageCache?: boolean | undefined;
  warm?: boolean | undefined;
  /** Needed for `machines`, and for measuring. */
  layout?: ModelLayout | undefined;
  machines?: PaperCluster | undefined;
  /** In place of measuring now. */
  measured?: Speeds | undefined;
}

/** A width with no predictor means the one that a run uses. */
export function predictorsOf({ predictor, prefetchWidth }: SimulateOptions): PredictorChoice[] {
  return predictor ?? [{ kind: prefetchWidth?.some(Boolean) ? "lookahead" : "none", depth: 1 }];
}

function modelOf({ layout }: SimulateOptions, purpose: string): ModelLayout {
  if (layout) return layout;
  throw new TitanError("invalid_input", `${purpose} needs the model that the trace is of`, {
    hint: "Name it with --model. Without one, use --workers and the presets of --storage.",
  });
}

async function setupsOf(trace: Trace, size: CacheSize, options: SimulateOptions): Promise<Setup[]> {
  const { machines, workers, placement, wire = "fast", workerMemory, threads, backend, signal } = options;
  if (machines) {
    const { cluster, described } = machines;
    const common = { ...size, workerMemory, wire, threads, backend, signal, described };
    const setups: Setup[] = [];
    for (const choice of placement ?? ["auto" as const]) {
      const asked = { ...common, placement: choice, measure: true, remember: false };
      const placed = await placeModel(modelOf(options, "a cluster"), cluster, asked);
      setups.push({ placement: placed, facts: placed.facts, hasRates: true, filled: true });
    }
    return setups;
  }
  const layout = layoutOfTrace(trace);
  const kinds = (placement ?? [workers ? "striped" : "local"]).map((choice) => {
    if (choice === "local" || (workers && choice !== "auto" && typeof choice === "string")) return choice;
    throw new TitanError("invalid_input", "this --placement needs machines to place the model on", {
      hint: "Name them with --cluster, or use --workers N with --placement layers, striped or stages.",
    });
  });
  if (!workers) return [oneMachine(layout, size)];
  return workers.flatMap((count) =>
    kinds
      .slice(0, count > 0 ? undefined : 1)
      .map((kind) => likeMachines(layout, size, { workers: count, kind, wire, workerMemory })),
  );
}

function sizesOf({ capacity = [], memory = [], machines }: SimulateOptions): CacheSize[] {
  const usual: Budget[] = machines ? [] : USUAL_FRACTIONS.map((share) => ({ kind: "share", share }));
  const budgets = capacity.length + memory.length > 0 ? memory : usual;
  const sizes = [...capacity.map((slots) => ({ capacity: slots })), ...budgets.map((budget) => ({ memory: budget }))];
  return sizes.length > 0 ? sizes : [{}];
}

/** With no `storage`, each node has its own disk if it is known. A worker's store takes one read for each expert. */
function speedsOf(setup: Setup, storage: Storage | Speeds | undefined, { layout, layerMs }: SimulateOptions): Speeds[] {
  return setup.facts.map((facts, node) => {
    if (storage && "compute" in storage && (node === 0 || !setup.hasRates)) {
      return layerMs === undefined ? storage : { ...storage, compute: presetCompute(layerMs) };
    }
    const own = setup.hasRates ? storageOfRate("own", facts.diskBytesPerSec) : (parseStorage("ssd") as Storage);
    const byRates = setup.hasRates && layout && layerMs === undefined;
    return {
      storage: storage && !("compute" in storage) ? storage : own,
      compute: byRates ? computeOfRates(layout, facts) : presetCompute(layerMs ?? PRESET_LAYER_MS),
    };
  });
}

async function storagesOf(options: SimulateOptions): Promise<Sweep["storages"]> {
  const { threads, backend, pageCache, wire, signal, machines } = options;
  const storages: Sweep["storages"] = [];
  for (const choice of options.storage ?? [undefined]) {
    let storage: Storage | Speeds | undefined = choice === "measured" ? options.measured : choice;
    if (choice === "measured" && !storage) {
      const layout = modelOf(options, "--storage measured");
      log.info("Timing this machine with the model.");
      storage = await measureSpeeds(layout, { threads, backend, pageCache, wire, signal });
    }
    const name = choice === "measured" ? choice : (choice?.name ?? (machines ? "own" : "ssd"));
    storages.push({ name, speedsOf: (setup) => speedsOf(setup, storage, options) });
  }
  return storages;
}

function withSizes(trace: Trace, { layout, expertSize, memory }: SimulateOptions): Trace {
  const matched = layout ? matchModel(trace, layout) : trace;
  if (expertSize) return { ...matched, sizes: new Array(trace.layers).fill({ bytes: expertSize, sizeClass: 0 }) };
  if (matched.sizes) return matched;
  const assumption = `The trace does not give an expert's size, so ${formatBytes(PRESET_EXPERT_BYTES)} is assumed`;
  log[memory?.some(({ kind }) => kind === "bytes") ? "warn" : "info"](`${assumption}: see --model and --expert-size.`);
  return matched;
}

export async function simulate(given: Trace, options: SimulateOptions = {}): Promise<Simulation> {
  const whole = withSizes(given, options);
  const trace = select(whole, options);
  const setups: Sweep["setups"] = [];
  for (const size of sizesOf(options)) {
    for (const setup of await setupsOf(trace, size, options)) setups.push({ size, setup });
  }
  const predictors: Sweep["predictors"] = [];
  for (const choice of predictorsOf(options)) {
    predictors.push({ name: predictorName(choice), spec: await resolvePredictor(choice, whole, trace) });
  }
  if (options.split !== "heldout" && predictors.some(({ spec }) => isFittedKind(spec.kind))) {
    log.warn("a fitted predictor does too well on the prompts that it was fitted on; add --split heldout");
  }
  const { policy = ["decay"], prefetchWidth = ["auto"], readers = [DEFAULT_READERS], wire = "fast" } = options;
  const axes = { setups, policies: policy, predictors, widths: prefetchWidth, readers };
  const storages = await storagesOf(options);
  return runSweep(trace, { ...axes, storages, wire, warm: options.warm ?? false }, options.signal);
}
