import type { WireMode } from "../../coordinator/placement/facts.js";
import { callMs, DETOUR_MS, SERIAL_CALL_MS } from "../../coordinator/placement/layer-cost.js";
import type { ExpertLayer } from "../../models/layout.js";
import { ADAPTIVE_WIDTH } from "../../native/expert-cache.js";
import type { PredictorSpec } from "../../native/routing.js";
import type { Scenario, ScenarioNode } from "../../native/simulator.js";
import type { Speeds } from "./measure-speeds.js";
import { layoutOfTrace, type Setup } from "./setup.js";
import type { Trace } from "./trace.js";

export interface ReplaySettings {
  policy: string;
  capacity: number | undefined;
  predictor: PredictorSpec;
  width: number | "auto";
  readers: number;
  wire: WireMode;
  warm: boolean;
}

/** Describes one replay to the engine. `speeds` has an entry for each node. */
export function scenarioOf(trace: Trace, setup: Setup, speeds: Speeds[], settings: ReplaySettings): Scenario {
  const { layers, width } = layoutOfTrace(trace);
  const { placement, facts, filled } = setup;
  const { policy, capacity = 0, predictor, readers, wire, warm } = settings;
  const fixedWidth = settings.width === "auto" ? ADAPTIVE_WIDTH : settings.width;
  const prefetchWidth = predictor.kind === "none" ? 0 : fixedWidth;
  const owners = placement.layers.map((layer) => (layer.kind === "sharded" ? layer.owners : []));

  const nodes = facts.map((rates, node): ScenarioNode => {
    const { storage, compute } = speeds[node] as Speeds;
    const served = layers.flatMap((layer, at) => {
      const experts = (owners[at] ?? []).flatMap((list, expert) => (list.includes(node) ? [expert] : []));
      return experts.length > 0 || (node === 0 && !placement.stages && owners[at]?.length)
        ? [{ ...layer, experts }]
        : [];
    });
    const experts = layers.map(({ bytesPerExpert: bytes }) => ({
      transferMs: storage.expertMs + bytes * storage.msPerByte,
      computeMs: bytes * compute.msPerByte,
      rowMs: bytes * compute.rowMsPerByte,
    }));
    return {
      layers: served,
      cache: { policy, capacity, prefetchWidth, readers, budgetBytes: placement.nodes[node]?.arenaBytes ?? 0 },
      timing: { ...storage, experts, waveMs: compute.waveMs },
      filled,
      callMs: callMs(rates, 0) + DETOUR_MS,
      linkMsPerByte: 1000 / rates.linkBytesPerSec,
    };
  });

  const blocks = owners.map((lists, at) => {
    const host = placement.stages ? (lists[0]?.[0] ?? 0) : 0;
    const { compute } = speeds[host] as Speeds;
    const { expertsUsed, bytesPerExpert } = layers[at] as ExpertLayer;
    const wholeBytes = lists.length === 0 ? expertsUsed * bytesPerExpert : 0;
    return {
      denseMs: compute.layerMs + wholeBytes * compute.msPerByte,
      denseRowMs: compute.layerRowMs + wholeBytes * compute.rowMsPerByte,
      owners: lists.map(([first = 0]) => first),
      host,
    };
  });
  const rowBytes = width * (wire === "exact" ? 4 : 2);
  const answer = { answerRowBytes: wire === "exact" ? 0 : rowBytes, answerPairBytes: wire === "exact" ? rowBytes : 0 };
  const { stepMs, guessMs } = (speeds[0] as Speeds).compute;
  return {
    nodes,
    blocks,
    predictor,
    stepMs,
    guessMs,
    sendMs: SERIAL_CALL_MS,
    rowBytes,
    ...answer,
    stageRowBytes: rowBytes,
    warm,
  };
}
