// Typed calls into a process of its own, for work whose crash, hang or peak memory must not be its caller's.
import { type ChildProcess, fork } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { type ErrorCode, TitanError, toTitanError } from "./errors.js";
import { packageRoot } from "./paths.js";
import { formatDuration } from "./units.js";

/** How long a child may take to end when it is told to, and then its last words to arrive. */
const STOP_TIMEOUT_MS = 2000;

/** What a child can be asked, by name. A call may `emit` events before it answers. */
export type Calls = Record<string, (ask: never, emit: (event: string) => void) => Promise<unknown>>;

type Reply =
  { event: string } | { answer: unknown } | { error: { code: ErrorCode; message: string; hint: string | undefined } };

export interface ChildOptions {
  /** Added to this process's environment. */
  env?: NodeJS.ProcessEnv;
  /** Without it, what the child writes is dropped. */
  onStderr?: (line: string) => void;
}

export interface CallOptions {
  /** Either of these ends the process, since work in the engine cannot be interrupted. */
  signal?: AbortSignal | undefined;
  timeoutMs?: number;
  onEvent?: (event: string) => void;
}

/** The process crashed, or was ended for taking too long, before it answered. */
export class ChildLost extends TitanError {
  readonly how: "crash" | "timeout";

  constructor(how: ChildLost["how"], message: string) {
    super("internal", message);
    this.how = how;
  }
}

/** A process that runs `answerCalls`, one call at a time. It ends with this one, and Ctrl-C does not reach it. */
export class Child<Known extends Calls> {
  readonly #process: ChildProcess;
  /** Says how the process ended, once all that it wrote has been read. */
  readonly #ended: Promise<string>;
  /** Fails the latest call. A `then` for each call would pile up over a long life. */
  #onEnd = (_how: string): void => {};

  /** `script` is a path under dist/. */
  constructor(script: string, { env, onStderr = () => {} }: ChildOptions = {}) {
    this.#process = fork(join(packageRoot, "dist", script), {
      detached: true,
      env: { ...process.env, ...env },
      execArgv: [],
      serialization: "advanced",
      stdio: ["ignore", "ignore", "pipe", "ipc"],
    });
    // Node emits no "close" for a child that its parent has disconnected, so the two parts are awaited here.
    const exited = once(this.#process, "exit");
    const stderr = this.#process.stderr as Readable;
    createInterface(stderr).on("line", onStderr);
    this.#process.on("exit", () => setTimeout(() => stderr.destroy(), STOP_TIMEOUT_MS).unref());
    this.#ended = Promise.all([exited, once(stderr, "close")]).then(
      ([[code, killedBy]]) => `the process ended with ${killedBy ?? `status ${code}`}`,
      (error: Error) => error.message,
    );
    this.#ended.then((how) => this.#onEnd(how));
  }

  get alive(): boolean {
    const { connected, exitCode, signalCode } = this.#process;
    return connected && exitCode === null && signalCode === null;
  }

  /** Throws what the call threw, the reason of `signal`, or a `ChildLost`. Only the first leaves the child alive. */
  async call<Name extends keyof Known>(
    name: Name,
    ask: Parameters<Known[Name]>[0],
    { signal, timeoutMs, onEvent }: CallOptions = {},
  ): Promise<Awaited<ReturnType<Known[Name]>>> {
    signal?.throwIfAborted();
    let late: ChildLost | undefined;
    const stop = (): void => void this.stop();
    const expire = (afterMs: number): void => {
      late = new ChildLost("timeout", `no result in ${formatDuration(afterMs)}`);
      stop();
    };
    const timer = timeoutMs === undefined ? undefined : setTimeout(expire, timeoutMs, timeoutMs);
    signal?.addEventListener("abort", stop);
    try {
      return await new Promise((resolve, reject) => {
        this.#process.on("message", (reply: Reply) => {
          if (late || signal?.aborted) return;
          if ("event" in reply) onEvent?.(reply.event);
          else if ("error" in reply) reject(new TitanError(reply.error.code, reply.error.message, reply.error));
          else resolve(reply.answer as never);
        });
        this.#onEnd = (how) => reject(signal?.reason ?? late ?? new ChildLost("crash", how));
        // A failure to send means that the process has gone, which its end reports.
        this.#process.send({ name, ask }, (error) => error && this.#ended.then(this.#onEnd));
      });
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", stop);
      this.#process.removeAllListeners("message");
    }
  }

  /** Resolves once the process is gone. */
  async stop(): Promise<void> {
    const timer = setTimeout(() => this.#process.kill("SIGKILL"), STOP_TIMEOUT_MS);
    if (this.#process.connected) this.#process.disconnect();
    await this.#ended;
    clearTimeout(timer);
  }
}

/** An orderly exit would wait for the engine's thread, or for a GPU that hangs. */
export function die(): void {
  process.kill(process.pid, "SIGKILL");
}

/** The child's side. When its parent stops it or goes away, it runs `cleanUp` and ends at once. */
export function answerCalls(calls: Calls, cleanUp?: () => void): void {
  const reply = (message: Reply): void => void process.send?.(message, undefined, undefined, () => {});
  // The parent may have gone while this process was still loading.
  if (!process.connected) die();
  process.on("disconnect", () => {
    cleanUp?.();
    die();
  });
  process.on("message", async ({ name, ask }: { name: string; ask: never }) => {
    try {
      reply({ answer: await calls[name]?.(ask, (event) => reply({ event })) });
    } catch (thrown) {
      const { code, message, hint } = toTitanError(thrown);
      reply({ error: { code, message, hint } });
    }
  });
}
