import { expect, test } from "vitest";
import { log } from "../../core/log.js";
import { simulate } from "./simulate.js";

log.level = "silent";

test("in 2,000 seeded clusters, no request that fits fails, no token is lost or repeated, and cells add up", async () => {
  const seen = {
    losses: 0,
    directHandovers: 0,
    memoryTokens: 0,
    diskTokens: 0,
    recomputedTokens: 0,
    acceptedTokens: 0,
    answerTokens: 0,
  };
  // Each of these needs a fault at a particular moment.
  const rare = { refusals: 0, lostHandovers: 0 };
  for (let seed = 1; seed <= 2000; seed++) {
    const outcome = await simulate(seed);
    expect(outcome.failure, `replay it: npm run simulate -- 1 ${seed}`).toBeUndefined();
    for (const name in seen) seen[name] += outcome[name];
    for (const name in rare) rare[name] += outcome[name];
  }
  for (const name in seen) expect(seen[name], name).toBeGreaterThan(1000);
  for (const name in rare) expect(rare[name], name).toBeGreaterThan(100);
});

test.each([20123, 34728, 35483, 49760, 65445])(
  "seed %i: a request shares a running one's prefix where an idle one's would not fit",
  async (seed) => {
    expect((await simulate(seed)).failure).toBeUndefined();
  },
);

test("a seed replays exactly", async () => {
  for (const seed of [13, 310, 490]) expect(await simulate(seed)).toEqual(await simulate(seed));
});
