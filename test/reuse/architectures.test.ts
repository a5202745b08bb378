import { expect, test } from "vitest";
import { architectureModel, MOE_ARCHITECTURES } from "../support/every-architecture.js";
import { withLoaded } from "../support/logits.js";
import { useWorkers } from "../support/sharding.js";
import { ask, FIRST, KEEPING, SECOND } from "./conversation.js";

const workers = useWorkers(1);

/** One of each kind of memory that llama.cpp has. Diffusion models do not load at all. */
const KINDS = [
  "qwen3moe",
  "grok",
  "deepseek2",
  "gpt-oss",
  "llama4",
  "qwen35moe",
  "qwen4exp",
  "glm5-next",
  "deepseek41",
];
const CHOSEN = MOE_ARCHITECTURES.filter((name) =>
  process.env.TITAN_TEST_FULL ? !["llada-moe", "rnd1"].includes(name) : KINDS.includes(name),
);

/** The second turn by the same steps, but with nothing saved, cut or restored on the way. */
async function straightThrough(model) {
  const { prompt, marks } = SECOND;
  const { tokens } = model.sequences.all[0];
  for (const end of [model.plan.reuse.slots > 0 ? 300 : 512, FIRST.marks.opening]) {
    const entry = { sequence: 0, position: tokens.length, tokens: prompt.slice(tokens.length, end) };
    await model.step([{ ...entry, outputs: 0, sample: false }]);
  }
  return ask(model, { prompt, marks });
}

test.each(CHOSEN)("%s goes on from memory and from disk, alone and on stages, with the same bits", async (name) => {
  const path = await architectureModel(name);
  const straight = await withLoaded(path, { ...KEEPING, promptCache: 0 }, straightThrough);
  for (const staged of name === "metis16" ? [false] : [true, false]) {
    // Each has a prompt cache of its own, by a setting that changes nothing here.
    const options = {
      ...KEEPING,
      routeKeep: 1 + Number(staged),
      ...(staged && { connected: workers(1), placement: "stages" }),
    };
    const kept = await withLoaded(path, { ...options, promptCache: 0 }, async (model) => {
      await ask(model, FIRST);
      return ask(model, SECOND);
    });
    await withLoaded(path, options, (model) => ask(model, FIRST));
    const restored = await withLoaded(path, options, (model) => ask(model, SECOND));

    expect(kept).toMatchObject({ cachedTokens: FIRST.marks.opening, restoredTokens: 0, tokens: straight.tokens });
    for (const [at, logprob] of kept.odds.entries()) expect(logprob).toBeCloseTo(straight.odds[at], 2);
    expect(restored).toMatchObject({ cachedTokens: FIRST.marks.opening, restoredTokens: FIRST.marks.opening });
    expect(restored.odds).toEqual(kept.odds);
  }
});
