// With --tiny, a benchmark does all that it usually does, but once and on a tiny model. Its figures then mean nothing.
import { generatedModel } from "../../test/support/generated-models.js";
import { realModel } from "../../test/support/real-model.js";

export const TINY = process.argv.includes("--tiny");
// Benchmarks read their other arguments by position.
process.argv = process.argv.filter((word) => word !== "--tiny");

/** Passes the flag on to a benchmark's own child. */
export const TINY_FLAG = TINY ? ["--tiny"] : [];

export const sized = (full, tiny) => (TINY ? tiny : full);

/** The real model, with weights of that type. */
export const benchModel = (type = undefined) => (TINY ? generatedModel("qwen3moe") : realModel(type));
