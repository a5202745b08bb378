import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { scratchDir } from "../support/scratch.js";

/** Writes a file in a new folder. An object becomes JSON, which is YAML too. */
export function fileOf(name, content) {
  const path = join(scratchDir(), name);
  writeFileSync(path, typeof content === "string" || content instanceof Uint8Array ? content : JSON.stringify(content));
  return path;
}

export const recordsIn = (path) =>
  readFileSync(path, "utf8")
    .split("\n")
    .filter((line) => line.endsWith("}}"))
    .map((line) => JSON.parse(line));

export const SHORT_WORKLOAD = {
  output_lengths: [6],
  families: { short: { fit: ["Hi"], heldout: ["Once upon a time"] } },
};

export function nodeRecord(name, fields = {}) {
  const counters = { expert_rows: 100, hit_rate: 0.8, disk_bytes: 5e8, wire_bytes: 1e6, busy_ms: 10 };
  return {
    name,
    backend: "cpu",
    hardware: { hostname: "mini", os: "darwin", arch: "arm64", device: "Apple M4", threads: 4, memory_bytes: 16e9 },
    budget_bytes: 4e9,
    fixed_bytes: 1e9,
    peak_expert_bytes: 4e9,
    peak_rss_bytes: 5.1e9,
    ...counters,
    decode: counters,
    ...fields,
  };
}

export function stamp(id = "one", tag = null) {
  return {
    version: 1,
    time: "2026-01-02T03:04:05.000Z",
    session: { id, plan: "plan", runs: 1 },
    provenance: {
      command: "titan bench",
      tag,
      seed: 1,
      titan_version: "0.1.0",
      commit: null,
      model: "model",
      model_hash: "ab",
    },
  };
}

/** A record of a run that never took place, for the code that only reads them. */
export function runRecord(fields = {}) {
  return {
    ...stamp(),
    kind: "run",
    key: "key",
    arm: "titan",
    settings: {},
    options: {},
    lossy: false,
    route_bias: 0,
    leader: "coordinator",
    alongside: [],
    repeat: 1,
    start: "warm",
    concurrency: 1,
    family: "general",
    split: "heldout",
    prompt_id: "general/heldout/1",
    length: 4,
    turn: 1,
    prompt: "Why?",
    text: "Because.",
    prompt_tokens: 20,
    cached_tokens: 0,
    generated_tokens: 4,
    ttft_ms: 200,
    prompt_tps: 100,
    gen_tps: 20,
    itl_p50_ms: 50,
    itl_p95_ms: 59,
    itl_p99_ms: 60,
    itl_ms: [40, 50, 60],
    peak_rss_bytes: 5.1e9,
    hit_rate: 0.8,
    disk_bytes_per_token: 1e8,
    wire_bytes_per_token: 0,
    placement: "local",
    token_time: { dense_ms: 20, expert_ms: 15, disk_wait_ms: 10, network_wait_ms: 5 },
    predicted: { prompt_tps: 100, gen_tps: 20, hit_rate: 0.8, disk_bytes_per_token: 1e8 },
    lost_workers: [],
    nodes: [nodeRecord("coordinator")],
    ...fields,
  };
}

/** A repeat for each rate. */
export const repeatsAt = (rates, fields = {}) =>
  rates.map((gen_tps, at) => runRecord({ gen_tps, repeat: at + 1, ...fields }));

export const jsonLines = (records) => records.map((record) => `${JSON.stringify(record)}\n`).join("");
