// The trial that replays the workload `agent` against `titan serve` and llama-server.
import { randomInt } from "node:crypto";
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { withProbe } from "../../coordinator/inference/model-file.js";
import { oneAtATime } from "../../core/one-at-a-time.js";
import { median, sum } from "../../core/statistics.js";
import { playTurns } from "../../lab/bench/launch/timing.js";
import { loadWorkload } from "../../lab/common/workload.js";
import { llamaSource } from "../../native/build-tools/llama.js";
import { PROMPT_FOLDER } from "../../native/prompt-folder.js";
import { interleave } from "../support/rounds.js";
import { llamaServer, titan } from "./contenders.js";
import { converse, scriptCommand } from "./programs.js";
import { say, sayFigures } from "./progress.js";
import { ARM } from "./rows.js";

const SERVERS = { [ARM.serve]: titan, [ARM.server]: llamaServer };
const TINY = { first: 700, added: 24, length: 4 };
/** The prompt cache is taken to be written once it has not grown for this long. */
const STILL_MS = 500;
const WRITING_PAIRS = 3;
/** Writing starts after a quiet moment, which a shorter answer would hardly outlast. */
const WRITING_TOKENS = 64;

/** Tokenizers differ, so a text is cut to its number of tokens. */
async function cut(vocabulary, text, tokens) {
  const { length } = await vocabulary.tokenize(text);
  return text.slice(0, Math.round((text.length * tokens) / length));
}

async function agentPrompt(vocabulary, { first, added }) {
  const [{ input, followUps }] = (await loadWorkload("agent")).prompts;
  const [system, user] = input;
  const room = first - (await vocabulary.tokenize(system.content)).length;
  const sized = (turn) => (typeof turn === "string" ? cut(vocabulary, turn, added) : turn);
  return {
    input: [system, { ...user, content: await cut(vocabulary, user.content, room) }],
    followUps: await Promise.all(followUps.map(sized)),
  };
}

/** The same messages in a conversation that no cache has seen, not even in an earlier run. */
function unseen([system, ...others]) {
  return [{ ...system, content: `${randomInt(1e8, 1e9)}\n${system.content}` }, ...others];
}

/** A server and its other processes, which can all be stopped and started again. */
class Served {
  #arm;
  #url;

  constructor(site, name, client) {
    Object.assign(this, { site, name, client });
  }

  ask(input, length) {
    const line = JSON.stringify({ url: this.#url, input, length });
    return oneAtATime("client", () => this.client.ask(line)).catch(({ message }) => {
      const logs = this.#arm.programs.map((program) => program.lastLogged());
      throw new Error([message, `The processes of ${this.name} logged:`, ...logs].join("\n"));
    });
  }

  greet() {
    return this.ask([{ role: "user", content: "Hello" }], 8);
  }

  async placement() {
    const { kind, stages } = (await this.ask()).placement;
    if (stages.length === 0) return kind;
    // The status lists only the workers' stages.
    const layers = stages.map(({ first, end }) => end - first);
    return `stages of ${[...layers, this.site.layout.blockCount - sum(layers)].filter(Boolean).join(" + ")} layers`;
  }

  /** What needs the link as it is. */
  async prepare() {
    this.#arm = await SERVERS[this.name](this.site);
    await this.#arm.measure();
  }

  /** A short answer ends it, so that no timed one waits for a GPU's first launch. */
  async load() {
    // A generated model gets the template of the one whose shape it has, which rewrites the last answer.
    const template = this.site.hybrid && join(llamaSource(), "models", "templates", "Qwen3.5-4B.jinja");
    this.#url = await this.#arm.serve(template);
    await this.greet();
    say(`  loaded ${this.name}`);
  }

  async restart() {
    await this.#arm.stop();
    await this.prepare();
    await this.site.lab.lifted(() => this.load());
  }

  close() {
    return this.#arm?.close();
  }
}

/** Gives each turn's answer, with the messages that it answers. */
async function play(served, { vocabulary, prompt, length }, restartTurn) {
  const turns = [];
  // llama-server fetches the last conversation's state from its servers when another begins, which is not to be timed.
  await served.site.lab.lifted(() => served.greet());
  await playTurns({ prompts: [{ ...prompt, input: unseen(prompt.input) }] }, async ([input], turn) => {
    if (turn === restartTurn) await served.restart();
    const answer = await served.ask(input, length);
    if (answer.generatedTokens !== length) throw new Error(`${served.name} gave ${answer.generatedTokens} tokens`);
    turns.push({ ...answer, input });
    // A made-up word is one token when it is generated, and several when it is read.
    return { answers: [{ ...answer, text: await cut(vocabulary, answer.text, length) }] };
  });
  return turns;
}

const seconds = (turns) => sum(turns.map(({ ms }) => ms)) / 1000;
const waitOf = ({ arrivalsMs }) => arrivalsMs[0] / 1000;
const computedOf = ({ promptTokens, cachedTokens }) => promptTokens - cachedTokens;
const rateOf = ({ generatedTokens, arrivalsMs }) =>
  (1000 * (generatedTokens - 1)) / (arrivalsMs.at(-1) - arrivalsMs[0]);

function figuresOf(unbroken, restarted, restartTurn) {
  return {
    "whole time": seconds(unbroken),
    "with a restart": seconds(restarted),
    "first turn": waitOf(unbroken[0]),
    "a later turn": median(unbroken.slice(1).map(waitOf)),
    "after the restart": waitOf(restarted[restartTurn - 1]),
    decode: median(unbroken.map(rateOf)),
    waits: unbroken.map(waitOf),
    restartedWaits: restarted.map(waitOf),
    computed: unbroken.map(computedOf),
    restartedComputed: restarted.map(computedOf),
  };
}

function cachedBytes({ lab }) {
  const folder = join(lab.coordinator.titanHome, PROMPT_FOLDER);
  const sizeOf = (name) => statSync(join(folder, name), { throwIfNoEntry: false })?.size ?? 0;
  return sum(readdirSync(folder, { recursive: true }).map(sizeOf));
}

async function untilWritten(site) {
  for (let before, bytes = cachedBytes(site); bytes !== before; bytes = cachedBytes(site)) {
    before = bytes;
    await sleep(STILL_MS);
  }
}

/** The same answer twice: while its new prompt goes to the disks, and once nothing is left to write. */
async function decodeWhileWriting(served, { vocabulary, prompt }, { first, length }) {
  const [system, user] = unseen(prompt.input);
  const input = [system, { ...user, content: await cut(vocabulary, user.content, first / 8) }];
  await untilWritten(served.site);
  await served.ask(input, 2);
  const before = cachedBytes(served.site);
  const writing = await served.ask(input, length);
  const writtenMB = (cachedBytes(served.site) - before) / 1e6;
  await untilWritten(served.site);
  const still = await served.ask(input, length);
  return { [ARM.writing]: { decode: rateOf(writing), writtenMB }, [ARM.still]: { decode: rateOf(still) } };
}

/** The turn that came after the restart, against a prompt as long that is on no disk. */
async function restoredAndComputed(served, resumed) {
  const computed = await served.ask(unseen(resumed.input), 2);
  return { [ARM.restored]: { "first token": waitOf(resumed) }, [ARM.computed]: { "first token": waitOf(computed) } };
}

/** `full` and `quick` give the tokens of the first prompt, of each later one, and of each answer. */
export const conversation = (full, quick) => (site, names, flags) =>
  withProbe(site.layout, { backend: "cpu" }, async (vocabulary) => {
    const sizes = flags.tiny ? TINY : flags.quick ? quick : full;
    const talk = { vocabulary, prompt: await agentPrompt(vocabulary, sizes), length: sizes.length };
    const count = talk.prompt.followUps.length + 1;
    const restartTurn = count / 2 + 1;
    const client = converse(site.lab.coordinator, scriptCommand("client.ts"));
    const running = [ARM.serve, ...names.filter((name) => name === ARM.server)];
    const servers = Object.fromEntries(running.map((name) => [name, new Served(site, name, client)]));
    const retry = talk.prompt.followUps.findIndex((turn) => turn.retry) + 2;
    const work =
      `The first prompt has ${sizes.first} tokens, a later turn adds ${sizes.added}, and an answer has ${sizes.length}.\n` +
      `Turn ${retry} is a retry, and the restart comes before turn ${restartTurn}.`;
    const [runs, placements] = [{}, {}];
    const note = (arms) => {
      for (const [name, figures] of Object.entries(arms)) {
        runs[name] = [...(runs[name] ?? []), figures];
        sayFigures(runs[name].length, name, figures);
      }
    };
    const run = async (name, round) => {
      const served = servers[name];
      const restarted = await play(served, talk, restartTurn);
      note({ [name]: figuresOf(await play(served, talk), restarted, restartTurn) });
      if (name === ARM.serve) placements[name] = await served.placement();
      const wanted = (arm) => name === ARM.serve && names.includes(arm);
      if (wanted(ARM.restored)) note(await restoredAndComputed(served, restarted[restartTurn - 1]));
      for (let pair = 0; wanted(ARM.writing) && pair < (flags.tiny ? 1 : WRITING_PAIRS); pair++) {
        note(await decodeWhileWriting(served, talk, { ...sizes, length: Math.max(sizes.length, WRITING_TOKENS) }));
      }
      const done = round + 1;
      if (done < flags.rounds && running.every((one) => runs[one]?.length === done)) {
        await flags.report({ runs, placements, work }, done);
      }
    };
    try {
      await Promise.all(Object.values(servers).map((served) => served.prepare()));
      await site.lab.lifted(() => Promise.all(Object.values(servers).map((served) => served.load())));
      await interleave(Object.fromEntries(running.map((name) => [name, (round) => run(name, round)])), flags.rounds);
      return { runs, placements, work };
    } finally {
      await Promise.all([client.kill(), ...Object.values(servers).map((served) => served.close())]);
    }
  });
