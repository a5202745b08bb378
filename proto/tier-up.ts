import { setFlagsFromString } from "node:v8";

/** The V8 of Node 20. Later ones have no such flag, and compile early by themselves. */
const SLOW_TO_OPTIMISE = "11.3.";

/**
 * Has V8 optimise a function after about a sixteenth of the usual work. A stage's messages pass through gRPC's code once
 * a token, which would otherwise leave it unoptimised for thousands of tokens.
 */
export function optimiseSooner(): void {
  if (process.versions.v8.startsWith(SLOW_TO_OPTIMISE)) setFlagsFromString("--interrupt-budget=4000");
}
