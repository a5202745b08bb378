import { Child, ChildLost } from "../../core/child.js";
import { toTitanError } from "../../core/errors.js";
import type { GpuCalls } from "./child.js";

/** Enough for an assertion and the backtrace after it. */
const MAX_LOG_LINES = 60;
const MAX_LINE_LENGTH = 1000;

export interface Failure {
  verdict: "error" | "crash" | "timeout";
  problem: string;
  /** What the process and its workers wrote during the task. */
  log: string[];
}

/** Runs tasks one at a time in a child process, with `home` as its TITAN_HOME. After a failure it starts a new one. */
export class Runner {
  readonly #home: string;
  readonly #timeoutMs: number;
  #child: Child<GpuCalls> | undefined;
  #log: string[] = [];

  constructor(home: string, timeoutMs: number) {
    this.#home = home;
    this.#timeoutMs = timeoutMs;
  }

  async run<Kind extends keyof GpuCalls>(
    kind: Kind,
    ask: Parameters<GpuCalls[Kind]>[0],
    signal?: AbortSignal,
  ): Promise<{ answer: Awaited<ReturnType<GpuCalls[Kind]>> } | Failure> {
    this.#log = [];
    this.#child ??= new Child("lab/gpu-check/child.js", {
      env: { TITAN_HOME: this.#home, TITAN_LOG: "debug", TITAN_LOG_FORMAT: "" },
      onStderr: (line) => {
        // A line that is cut short could end in half of a name, which would not be recognised and removed.
        if (line.trim() && line.length <= MAX_LINE_LENGTH) this.#log = [...this.#log, line].slice(-MAX_LOG_LINES);
      },
    });
    try {
      return { answer: await this.#child.call(kind, ask, { signal, timeoutMs: this.#timeoutMs }) };
    } catch (thrown) {
      await this.stop();
      signal?.throwIfAborted();
      const { message, hint, code } = toTitanError(thrown);
      const problem = hint && code !== "internal" ? `${message}. ${hint}` : message;
      return { verdict: thrown instanceof ChildLost ? thrown.how : "error", problem, log: this.#log };
    }
  }

  async stop(): Promise<void> {
    await this.#child?.stop();
    this.#child = undefined;
  }
}
