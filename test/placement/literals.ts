import { ASSUMED_RATES } from "../../coordinator/placement/facts.js";
import { ownersOf } from "../../coordinator/placement/placement.js";

export const GB = 1e9;

/** The layout of a model that exists only as numbers; by default, one shaped like Qwen3-30B at 4 bits. */
export function paperModel({ layers = 48, experts = 128, k = 8, bytes = () => 2.95e6, denseBytes = GB } = {}) {
  const expertLayers = Array.from({ length: layers }, (_, at) => ({
    index: at + 1,
    expertCount: experts,
    expertsUsed: k,
    bytesPerExpert: bytes(at),
    parts: [{ name: "up", type: 2, columns: 2048, rows: bytes(at), bytes: bytes(at), file: 0, offset: 0 }],
  }));
  return {
    name: "paper",
    architecture: "qwen3moe",
    files: [],
    blockCount: layers + 1,
    width: 2048,
    contextLength: 32_768,
    denseBytes,
    inputOnlyBytes: 0,
    outputBytes: 0,
    blockDenseBytes: Array(layers + 1).fill(denseBytes / (layers + 1)),
    expertBytes: expertLayers.reduce((sum, layer) => sum + experts * layer.bytesPerExpert, 0),
    kvBytesPerToken: 98_304,
    layers: expertLayers,
  };
}

export function node(name, budgetBytes, rest = {}) {
  const alone = { key: name, machine: name, machineShare: 1, cpuThreads: 0, storeBytes: Number.POSITIVE_INFINITY };
  return { ...ASSUMED_RATES, ...alone, name, budgetBytes, roomBytes: budgetBytes, ...rest };
}

export function asPrevious(layout, nodes, plan, sameRequest = false) {
  return { kind: plan.kind, keys: nodes.map(({ key }) => key), owners: ownersOf(layout, plan), sameRequest };
}

/** For each expert of the model, the name of its first owner. */
export function ownerNames(layout, plan) {
  return ownersOf(layout, plan).flatMap((experts) => experts.map(([first]) => plan.nodes[first].name));
}
