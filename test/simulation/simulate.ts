// Clients and faults at any moment, and what must hold after each event.
import { setImmediate } from "node:timers/promises";
import { Scheduler } from "../../coordinator/scheduling/scheduler.js";
import { commonPrefix } from "../../core/common-prefix.js";
import { rightAnswer } from "./fake-engine.js";
import { STAGE_BYTES, World } from "./world.js";

/** Of simulated time. */
const DEADLINE_MS = 600_000;
const MAX_EVENTS = 100_000;
/** A request that fits may wait while this many steps end: those in flight, and one that was being planned. */
const MAX_OVERLOOKED_STEPS = 8;
/** Longer than the wait for a worker that has refused, and than the rest after all faults of a seed. */
const RECOVERY_MS = 70_000;
const LEFT = new Error("the client left");

/** The context that the coordinator has room for, with the stages that it has now. */
function contextNow({ model, roomBytes, context }) {
  const taken = model.topology.stages.filter(({ takeover }) => takeover).length;
  const fitting = taken > 0 ? Math.floor(roomBytes / taken) - STAGE_BYTES : Infinity;
  return Math.max(0, Math.min(context.contextTokens, fitting));
}

async function ask(world, scheduler, prompt, marks) {
  const { clock, random, pick, words, context } = world;
  const [seed, maxTokens] = [random.below(1000), pick([1, 2, 4, 6, 12, 24])];
  const right = rightAnswer(prompt, { seed, maxTokens, words, contextTokens: context.contextTokens });
  const [answer, leaving] = [[], new AbortController()];
  const leave = random.below(6) === 0 && clock.after(random.below(400), () => leaving.abort(LEFT));
  const onToken = (token) => {
    if (leaving.signal.aborted) world.fail("a client that had left got a token");
    if (token !== right[answer.length]) world.fail(`token ${answer.length} of an answer is wrong`);
    answer.push(token);
  };
  try {
    await scheduler.submit({ prompt, marks, maxTokens, sampling: { seed }, signal: leaving.signal, onToken });
    if (answer.length !== right.length) world.fail(`an answer has ${answer.length} of its ${right.length} tokens`);
  } catch (error) {
    const isTooLong = error.code === "unavailable" && prompt.length + answer.length > contextNow(world);
    if (isTooLong) world.refusals++;
    else if (error !== LEFT) world.fail(`a request failed: ${error.message}`);
  }
  if (leave) leave.cancel();
  return answer;
}

/** Up to three turns. Most clients start with the same system prompt, and some send a turn again. Returns the history. */
async function chat(world, scheduler, start) {
  const { clock, random, pick, context } = world;
  const words = (count) => Array.from({ length: count }, () => 1 + random.below(50));
  let history = pick([start, start, start, []]);
  const turns = [];
  for (let left = pick([1, 2, 3]); left > 0; left--) {
    await clock.sleep(pick([0, 0, 0, 30, 400, 1500]));
    const prompt = [...history, ...words(pick([1, 3, 8, 30]))];
    if (prompt.length > context.contextTokens) break;
    turns.push(history.length);
    const answer = await ask(world, scheduler, prompt, { turns: [...turns], opening: Math.max(0, prompt.length - 2) });
    history = pick([[...prompt, ...answer], [...prompt, ...answer], prompt.slice(0, -1)]);
  }
  return history;
}

function strike(world) {
  const { clock, random, pick, machines } = world;
  for (let faults = world.reuse.promptCache ? pick([0, 0, 1, 6]) : 0; faults > 0; faults--) {
    const { disk } = pick([world, ...machines]);
    const fill = () => Object.assign(disk, { full: !disk.full });
    clock.after(random.below(pick([1, 3000])), pick([fill, () => disk.spoil(), () => disk.spoil()]));
  }
  for (let faults = machines.length > 0 ? pick([0, 1, 2, 5]) : 0; faults > 0; faults--) {
    const [machine, fault] = [pick(machines), pick(["kill", "kill", "freeze", "drain", "partition", "partition"])];
    const atMs = random.below(pick([300, 1000, 4000]));
    clock.after(atMs, () => machine[fault]());
    if (random.below(4) > 0) clock.after(atMs + random.below(pick([50, 1000, 4000])), () => machine.return());
  }
}

/** By the engine's own cells: whether the oldest waiting request fits beside those that run. */
function overlooked(world, { requests }) {
  const running = requests.filter(({ sequence }) => sequence);
  const waiting = requests.find(({ sequence }) => !sequence);
  const mustWait =
    running.length === world.context.sequences || running.some((one) => one.state === "paused" || !one.decoding);
  if (!waiting || mustWait || world.recurrent) return undefined;
  const cells = new Set(running.flatMap(({ sequence }) => world.engine.cells[sequence.id]));
  const shared = running.map(({ tokens }) => Math.min(commonPrefix(tokens, waiting.tokens), tokens.length - 1));
  const wanted = [...running, waiting].reduce((sum, one) => sum + one.pending + one.headroom, 0);
  // It may have computed the start of its prompt itself, or hold more of it than any other.
  const slack = contextNow(world) - cells.size - wanted + Math.max(0, ...shared);
  return slack > 40 ? waiting : undefined;
}

function watch(world, model, scheduler) {
  const since = new Map();
  return () => {
    const waiting = overlooked(world, scheduler);
    const { decodeSteps } = scheduler.tally;
    if (!since.has(waiting)) since.clear();
    if (waiting && !since.has(waiting)) since.set(waiting, decodeSteps);
    if (decodeSteps - since.get(waiting) > MAX_OVERLOOKED_STEPS) world.fail("a request that fits is kept waiting");
    if (model.sequences.usedCells > contextNow(world)) world.fail("more cells are counted than there are");
    const takeovers = [...world.loaded].filter(
      ({ ready, options }) => ready && options.stage?.last === false && !options.stored,
    );
    const allowed = Math.max(contextNow(world), world.context.chunkTokens);
    if (takeovers.some(({ options }) => options.context.contextTokens > allowed)) {
      world.fail("a stage that was taken over has more cache than there is room for");
    }
  };
}

/** Once the workers are back and have rested, a prompt that fills the context is answered again. */
async function recover(world, scheduler) {
  const { clock, machines, context, refusals } = world;
  await clock.sleep(3000);
  for (const machine of machines) machine.return();
  await clock.sleep(RECOVERY_MS);
  await ask(world, scheduler, Array(context.contextTokens).fill(1));
  if (world.refusals > refusals) world.fail("the context has not grown back");
  // Its client may have left in the middle of a step.
  await clock.sleep(5000);
}

/** Runs one seed. Resolves to what went wrong, if anything did, and to figures that show what the seed exercised. */
export async function simulate(seed) {
  const world = new World(seed);
  const { clock, random, pick } = world;
  let events = 0;
  let check = () => {};
  const run = async (task) => {
    let [result, done] = [undefined, false];
    task
      .then((value) => {
        [result, done] = [value, true];
      })
      .catch((error) => world.fail(error.stack));
    await setImmediate();
    while (!done && !world.failure) {
      if (!(await clock.advance()) || clock.nowMs() > DEADLINE_MS || ++events > MAX_EVENTS) world.fail("it hangs");
      check();
    }
    return result;
  };

  const system = Array.from({ length: pick([10, 70, 100, 140]) }, () => 1 + random.below(50));
  const { figures } = world;
  let histories = Array(pick([1, 2, 3, 5])).fill(system);
  // With a prompt cache, the server may be started again, and the clients then go on.
  for (let runs = world.reuse.promptCache ? pick([1, 2]) : 1; runs > 0 && !world.failure; runs--) {
    check = () => {};
    if (random.below(4) === 0) strike(world);
    const model = await run(world.load());
    if (!model) break;
    world.model = model;
    const scheduler = new Scheduler(model);
    check = watch(world, model, scheduler);
    strike(world);
    histories = await run(Promise.all(histories.map((history) => chat(world, scheduler, history))));
    await run(clock.sleep(runs > 1 ? pick([10, 5000]) : 5000));
    if (runs === 1 && world.refusals > 0) await run(recover(world, scheduler));
    if (runs === 1 && world.engine.usedCells !== model.sequences.usedCells) {
      world.fail(`the engine holds ${world.engine.usedCells} cells, and ${model.sequences.usedCells} are counted`);
    }
    Object.assign(figures, scheduler.tally, {
      losses: model.usage().nodes.reduce((sum, node) => sum + node.losses, 0),
    });
    await run(model.close());
  }
  return { failure: world.failure, endMs: clock.nowMs(), refusals: world.refusals, ...figures };
}
