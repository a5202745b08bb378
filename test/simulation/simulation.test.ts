import { expect, test } from "vitest";
import { log } from "../../core/log.js";
import { simulate } from "./simulate.js";

log.level = "silent";

test.each([
  [13, "a request failed: the model is not loaded"],
  [310, "the engine holds 177 cells, and 107 are counted"],
  [490, "a request that fits is kept waiting"],
])("seed %i finds a known fault: %s", async (seed, failure) => {
  expect(await simulate(seed)).toMatchObject({ failure });
});
