import { expect, test } from "vitest";
import { architectureModel, MOE_ARCHITECTURES, VOCABULARY } from "../support/every-architecture.js";
import { meanKl, withLoaded } from "../support/logits.js";
import { variedTokens } from "../support/varied-tokens.js";

const TOKENS = variedTokens(40, VOCABULARY);
/** Diffusion models do not load at all. */
const LOADABLE = MOE_ARCHITECTURES.filter((name) => !["llada-moe", "rnd1"].includes(name));

test.each(LOADABLE)("%s forgets wrong guesses", async (architecture) => {
  const options = { wire: "fast", speculate: "auto", threads: 1, ctx: 256 };
  await withLoaded(await architectureModel(architecture), options, async (model) => {
    const feed = (position, tokens, more) =>
      model.step([{ sequence: 0, position, tokens, outputs: 1, sample: false, ...more }], { logits: true });
    await feed(0, TOKENS.slice(0, 21));
    const plain = await feed(21, [TOKENS[21]]);
    await model.sequences.rollback(0, 0);
    await feed(0, TOKENS.slice(0, 20));
    const drafted = model.plan.speculation.maxDepth;
    await model.engine.setSampler(0, { temperature: 0, logitBias: [{ token: TOKENS[21], bias: 1000 }] }, []);
    const guessed = await feed(20, [TOKENS[20], ...TOKENS.slice(-drafted)], {
      outputs: 1 + drafted,
      drafted,
      sample: true,
    });
    expect(guessed).toMatchObject({ accepted: [[]], sampled: [TOKENS[21]] });
    expect(meanKl(plain.logits, (await feed(21, [TOKENS[21]])).logits, 1)).toBeLessThan(1e-3);
  });
});
