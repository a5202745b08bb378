import { availableParallelism } from "node:os";
import { addon } from "./addon.js";

/** One for each fast physical core, as llama.cpp chooses, within what this process may use. */
export function defaultThreads(): number {
  return Math.max(1, Math.min(addon().computeCores(), availableParallelism()));
}
