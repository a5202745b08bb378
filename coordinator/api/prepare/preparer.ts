import { type ChildProcess, fork } from "node:child_process";
import { join } from "node:path";
import { TitanError } from "../../../core/errors.js";
import { packageRoot } from "../../../core/paths.js";
import type { Outcome, Setup } from "./child.js";
import type { Prepared, Task } from "./task.js";

const SCRIPT = join(packageRoot, "dist", "coordinator", "api", "prepare", "child.js");
const START_TIMEOUT_MS = 60_000;
/** Hundreds of tools and a full context take about a second. */
const TASK_TIMEOUT_MS = 10_000;

/** Resolves with nothing if the child dies, or is killed at the deadline. */
function ask(child: ChildProcess, message: Setup | Task, timeoutMs: number): Promise<Outcome | undefined> {
  return new Promise((resolve) => {
    const settle = (outcome?: Outcome): void => {
      clearTimeout(timer);
      child.off("message", settle).off("exit", lose).off("error", lose);
      resolve(outcome);
    };
    const lose = (): void => settle();
    const timer = setTimeout(() => child.kill("SIGKILL"), timeoutMs);
    child.on("message", settle).on("exit", lose).on("error", lose).send(message);
  });
}

function unwrap(outcome: Outcome): Prepared | undefined {
  if (!("error" in outcome)) return outcome.prepared;
  throw new TitanError(outcome.error.code, outcome.error.message, { hint: outcome.error.hint });
}

/**
 * Turns clients' text, schemas and grammars into tokens and constraints, in a process of its own. llama.cpp can crash
 * or hang on those, and then only that request fails. It also keeps the work off the thread that carries expert calls.
 */
export class Preparer {
  readonly #setup: Setup;
  #child: ChildProcess | undefined;
  /** One task at a time, so that a crash has one cause. */
  #turn: Promise<unknown> = Promise.resolve();
  #closed = false;

  constructor(setup: Setup) {
    this.#setup = setup;
  }

  prepare(task: Task, signal?: AbortSignal): Promise<Prepared> {
    const prepared = this.#turn.then(async () => {
      signal?.throwIfAborted();
      const outcome = await ask(await this.#running(), task, TASK_TIMEOUT_MS);
      if (outcome) return unwrap(outcome) as Prepared;
      this.#child = undefined;
      throw new TitanError("invalid_input", "this request's text, schema or grammar is too complex to compile", {
        hint: "Look for a schema that contains only itself, or make it simpler.",
      });
    });
    this.#turn = prepared.catch(() => {});
    return prepared;
  }

  close(): void {
    this.#closed = true;
    this.#child?.kill("SIGKILL");
  }

  async #running(): Promise<ChildProcess> {
    if (this.#closed) throw new TitanError("unavailable", "the server is stopping");
    if (this.#child?.connected) return this.#child;
    // Its output is dropped, since llama.cpp prints the texts that it cannot parse.
    const child = fork(SCRIPT, { detached: true, execArgv: [], stdio: ["ignore", "ignore", "ignore", "ipc"] });
    this.#child = child.on("error", () => {});
    const outcome = await ask(child, this.#setup, START_TIMEOUT_MS);
    if (outcome && !("error" in outcome)) return child;
    child.kill("SIGKILL");
    this.#child = undefined;
    throw new TitanError(
      "unavailable",
      `cannot load the model's vocabulary: ${outcome?.error.message ?? "it crashed"}`,
      {
        hint: "Check that the model's file is still there, and that the machine has memory to spare.",
      },
    );
  }
}
