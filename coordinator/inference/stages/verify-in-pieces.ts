import type { StepEntry, StepResult } from "../../../native/engine.js";
import { type Route, Trips } from "./overlap.js";

/** Each piece verifies its own guesses, and draws the token that the next piece has guessed as its first. */
function cut({ sequence, position, tokens }: StepEntry, size: number): StepEntry[] {
  return Array.from({ length: Math.ceil(tokens.length / size) }, (_, at) => {
    const own = tokens.slice(at * size, (at + 1) * size);
    const counts = { outputs: own.length, drafted: own.length - 1 };
    return { sequence, position: position + at * size, tokens: own, sample: true, ...counts };
  });
}

function join(earlier: StepResult, later: StepResult): StepResult {
  const between = { token: earlier.sampled[0] as number, odds: earlier.odds[0] ?? [] };
  return { ...later, accepted: [[...earlier.accepted.flat(), between, ...later.accepted.flat()]] };
}

/**
 * Verifies an entry that is one token and its guesses, with every stage at work on another piece. It ends at the first
 * wrong guess. Sampling cannot be undone, so a failure after the first piece also just ends it.
 */
export async function verifyInPieces(
  entry: StepEntry,
  size: number,
  route: Route & { endsGeneration(token: number): boolean },
  signal?: AbortSignal,
): Promise<StepResult> {
  const pieces = cut(entry, size).map((piece) => [piece]);
  const trips = new Trips(pieces, route, signal);
  const run = (at: number): Promise<StepResult> => trips.finish(at, { launched: at + route.upstream.length + 1 });
  try {
    let result = await run(0);
    for (let at = 1; at < pieces.length; at++) {
      const guess = entry.tokens[at * size] as number;
      const allRight = result.accepted[0]?.length === at * size - 1 && result.sampled[0] === guess;
      const next = allRight && !route.endsGeneration(guess) && (await run(at).catch(() => signal?.throwIfAborted()));
      if (!next) break;
      result = join(result, next);
    }
    // The stages are still busy with pieces that came to nothing, and that time belongs to this step.
    await trips.drain();
    return result;
  } finally {
    trips.stop();
  }
}
