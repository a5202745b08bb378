import pLimit from "p-limit";
import { Child, ChildLost } from "../../../core/child.js";
import { messageOf, TitanError } from "../../../core/errors.js";
import type { PrepareCalls, Setup } from "./child.js";
import type { Prepared, Task } from "./task.js";

const START_TIMEOUT_MS = 60_000;
/** Hundreds of tools and a full context take about a second. */
const TASK_TIMEOUT_MS = 10_000;

/**
 * Turns clients' text, schemas and grammars into tokens and constraints, in a process of its own. llama.cpp can crash
 * or hang on those, and then only that request fails. It also keeps the work off the thread that carries expert calls.
 */
export class Preparer {
  readonly #setup: Setup;
  #child: Child<PrepareCalls> | undefined;
  /** One task at a time, so that a crash has one cause. */
  readonly #inTurn = pLimit(1);
  #closed = false;

  constructor(setup: Setup) {
    this.#setup = setup;
  }

  prepare(task: Task, signal?: AbortSignal): Promise<Prepared> {
    return this.#inTurn(async () => {
      signal?.throwIfAborted();
      const child = await this.#running();
      return child.call("prepare", task, { timeoutMs: TASK_TIMEOUT_MS }).catch((error: unknown) => {
        if (!(error instanceof ChildLost)) throw error;
        throw new TitanError("invalid_input", "this request's text, schema or grammar is too complex to compile", {
          hint: "Look for a schema that contains only itself, or make it simpler.",
        });
      });
    });
  }

  close(): void {
    this.#closed = true;
    this.#child?.stop();
  }

  async #running(): Promise<Child<PrepareCalls>> {
    if (this.#closed) throw new TitanError("unavailable", "the server is stopping");
    if (this.#child?.alive) return this.#child;
    // Its output is dropped, since llama.cpp prints the texts that it cannot parse.
    const child = new Child<PrepareCalls>("coordinator/api/prepare/child.js");
    this.#child = child;
    try {
      await child.call("open", this.#setup, { timeoutMs: START_TIMEOUT_MS });
      return child;
    } catch (error) {
      await child.stop();
      throw new TitanError("unavailable", `cannot load the model's vocabulary: ${messageOf(error)}`, {
        hint: "Check that the model's file is still there, and that the machine has memory to spare.",
      });
    }
  }
}
