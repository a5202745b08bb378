/** The arms' names, as the table shows them. */
export const ARM = {
  auto: "Titan, auto",
  striped: "Titan, striped",
  speculating: "Titan, auto with speculation",
  oneNode: "Titan on one node",
  slots: "Titan, all in slots",
  remote: "Titan, a remote layer",
  serve: "titan serve",
  restored: "Titan, from the disks",
  computed: "Titan, computing it",
  writing: "Titan, while it writes",
  still: "Titan, with nothing to write",
  right: "Titan, a head right 70% of the time",
  wrong: "Titan, a head that is always wrong",
  plain: "Titan, speculation off",
  stock: "stock",
  server: "llama-server",
  llama: "llama.cpp's own process",
  alone: "llama.cpp on one node",
  layers: "RPC by layers",
  pipelined: "RPC by layers, pipelined",
  experts: "RPC with remote experts",
  echo: "a bare grpc-js echo",
};

export const speculating = (arm) => `${arm}, speculating`;

/** Whether the arm needs peer.cpp. */
export const isPeer = (arm) => /^(llama|RPC)/.test(arm);

/** A `rate` is better when it is high, and a time when it is low. */
export const FIGURES = {
  "whole time": { unit: "s" },
  "with a restart": { unit: "s" },
  "first turn": { unit: "s" },
  "a later turn": { unit: "s" },
  "after the restart": { unit: "s" },
  prefill: { unit: "tok/s", rate: true },
  decode: { unit: "tok/s", rate: true },
  "first token": { unit: "s" },
  layer: { unit: "ms" },
  p50: { unit: "ms" },
  p99: { unit: "ms" },
};

const WAYS = [ARM.alone, ARM.layers, ARM.experts];
const PIPELINED_TOO = [...WAYS, ARM.pipelined];
const pooled = (against) => ({
  what: "no node holds the model, together they do",
  titan: ARM.auto,
  against,
});
const STRIPED = {
  what: "the same, with a trip a layer",
  titan: ARM.striped,
  against: [ARM.experts],
};

const conversationRows = (kind, trial) => ({
  [`${kind}-agent`]: { trial, what: "an agent's conversation", titan: ARM.serve, against: [ARM.server] },
  [`${kind}-restore`]: { trial, what: "its turn after the restart", titan: ARM.restored, against: [ARM.computed] },
  [`${kind}-saving`]: {
    trial,
    what: "decoding while checkpoints are written",
    titan: ARM.writing,
    against: [ARM.still],
  },
});

/** Rows with the same `trial` run together. Each figure is set against the best of `against`. */
export const ROWS = {
  ...conversationRows("gpu", "gpuAgent"),
  ...conversationRows("cpu", "cpuAgent"),
  "cpu-auto": { trial: "cpu", ...pooled(PIPELINED_TOO) },
  "cpu-striped": { trial: "cpu", ...STRIPED },
  "cpu-edits": {
    trial: "edits",
    what: "the same, on code edits",
    titan: ARM.speculating,
    against: [...WAYS, ...WAYS.map(speculating)],
  },
  "cpu-call": {
    trial: "calls",
    what: "a remote layer, less its compute",
    titan: ARM.remote,
    against: [ARM.echo],
  },
  "wide-pooled": {
    trial: "widePooled",
    what: "pooled memory holds the model",
    titan: ARM.auto,
    against: [ARM.oneNode],
  },
  "wide-half": {
    trial: "wideHalf",
    what: "pooled memory holds half the model",
    titan: ARM.auto,
    against: WAYS,
  },
  "wide-start": {
    trial: "secondStart",
    what: "a second start, with RPC's cache on",
    titan: ARM.auto,
    against: [ARM.layers],
  },
  "gpu-auto": { trial: "gpu", ...pooled(WAYS) },
  "gpu-striped": { trial: "gpu", ...STRIPED },
  "gpu-five": { trial: "gpuFive", ...pooled([ARM.layers]), what: "the same memory on five nodes" },
  "gpu-draft": {
    trial: "gpuDraft",
    what: "a draft head, with synthetic guesses",
    titan: ARM.right,
    against: [ARM.plain],
  },
  "gpu-wrong": { trial: "gpuDraft", what: "the same, never right", titan: ARM.wrong, against: [ARM.plain] },
  "gpu-layer": {
    trial: "gpuAlone",
    what: "one node, a layer through Titan's device",
    titan: ARM.slots,
    against: [ARM.stock],
  },
  "gpu-resident": {
    trial: "gpuAlone",
    what: "one node, all resident",
    titan: ARM.auto,
    against: [ARM.llama],
  },
};

export const armsOf = ({ titan, against }) => [titan, ...against];
