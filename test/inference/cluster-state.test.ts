import { expect, test } from "vitest";
import { initialState, transition } from "../../coordinator/inference/cluster-state.js";
import { topologyOf } from "../../coordinator/inference/topology.js";
import { TitanError } from "../../core/errors.js";

const STAGES = [
  { worker: "a", first: 0, end: 1 },
  { worker: "b", first: 1, end: 4 },
];
const topology = {
  ...topologyOf(
    undefined,
    [..."ab"].map((id) => ({ id, name: id })),
  ),
  stages: STAGES,
};

const joined = (worker) => ({ kind: "joined", worker, opened: { backend: "cpu" } });
const lost = (worker, code = "unavailable") => ({ kind: "lost", worker, cause: new TitanError(code, "gone") });
const reassign = { kind: "reassign", spareBytes: 400 };
const RUNNING = [{ kind: "start" }, joined("a"), joined("b"), reassign];
const TAKEN_OVER = [...RUNNING, lost("a"), reassign, { kind: "stageLoaded", worker: "a" }];

const spell = ({ kind, level, stage, worker = stage?.worker, afterMs }) =>
  [kind, level, worker, afterMs].filter((word) => word !== undefined).join(" ");

/** A number is that many milliseconds passing. The actions are those of the last event. */
function play(events) {
  let [state, actions, nowMs] = [initialState(topology), [], 0];
  for (const event of events) {
    const [given, copy] = [state, structuredClone(state)];
    if (typeof event === "number") nowMs += event;
    else [state, actions] = transition(given, event, nowMs);
    expect(structuredClone(given)).toEqual(copy);
  }
  const { epoch, stages } = state.topology;
  const takeovers = stages.map(({ takeover }) => takeover?.arenaBytes ?? "-").join(" ");
  return `${actions.map(spell).join(", ")} | epoch ${epoch}, ${state.cachesIntact ? "intact" : "stale"}, ${takeovers}`;
}

// After the bar: the epoch, the KV caches, and the memory of each stage that the coordinator has taken over.
// biome-ignore format: one row for each case
test.for([
  ["the start joins all", [{ kind: "start" }], "join a 0, join b 0 | epoch 0, stale, - -"],
  ["a full cluster moves nothing", RUNNING, " | epoch 1, intact, - -"],
  ["a loss stops the steps", [...RUNNING, lost("a")], "route a, log warn, join a 200 | epoch 1, stale, - -"],
  ["retries slow down, unlogged", [...RUNNING, lost("a"), lost("a")], "route a, join a 400 | epoch 1, stale, - -"],
  ["a steady worker is retried soon", [...RUNNING, 9000, lost("a")], "route a, log warn, join a 100 | epoch 1, stale, - -"],
  ["a refusal is retried late", [...RUNNING, lost("a", "over_budget")], "route a, log warn, join a 15000 | epoch 1, stale, - -"],
  ["a lost cache moves no stage", [...RUNNING, { kind: "cacheLost" }], " | epoch 1, stale, - -"],
  ["a quick return keeps the stage", [...RUNNING, lost("a"), joined("a"), reassign], " | epoch 2, intact, - -"],
  ["a takeover gets the spare memory", [...RUNNING, lost("a"), reassign], "log info, loadStage a | epoch 2, intact, 400 -"],
  ["two divide it by blocks", [...RUNNING, lost("a"), lost("b"), reassign], "log info, loadStage a, log info, loadStage b | epoch 2, intact, 100 300"],
  ["a failed retry spares a takeover", [...TAKEN_OVER, lost("a")], "route a, join a 400 | epoch 2, intact, 400 -"],
  ["a worker that is back rests first", [...TAKEN_OVER, joined("a"), 100, reassign], " | epoch 3, intact, 400 -"],
  ["and then gets its stage", [...TAKEN_OVER, joined("a"), 600, reassign], "unloadStage a | epoch 3, intact, - -"],
  ["whose memory goes to the next", [...TAKEN_OVER, joined("a"), 600, lost("b"), reassign], "unloadStage a, log info, loadStage b | epoch 3, intact, - 800"],
  ["a failed load is undone", [...RUNNING, lost("a"), reassign, { kind: "stageFailed", worker: "a" }], "unloadStage a | epoch 3, stale, - -"],
  ["closing unloads", [...TAKEN_OVER, { kind: "close" }], "unloadStage a | epoch 2, intact, 400 -"],
  ["and ends the retries", [...RUNNING, { kind: "close" }, lost("a")], "route a | epoch 1, stale, - -"],
  ["and the takeovers", [...RUNNING, lost("a"), { kind: "close" }, reassign], " | epoch 1, stale, - -"],
])("%s", ([, events, outcome]) => {
  expect(play(events)).toBe(outcome);
});
