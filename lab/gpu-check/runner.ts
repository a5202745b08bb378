import { type ChildProcess, fork } from "node:child_process";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { packageRoot } from "../../core/paths.js";
import { formatDuration } from "../../core/units.js";
import type { Tasks } from "./tasks.js";

const SCRIPT = join(packageRoot, "dist", "lab", "gpu-check", "child.js");
/** Enough for an assertion and the backtrace after it. */
const [MAX_LOG_LINES, MAX_LINE_LENGTH] = [60, 1000];
/** How long a dead process's last words may take to arrive. */
const DRAIN_MS = 1000;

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
  #running: { child: ChildProcess; ended: Promise<string> } | undefined;
  #log: string[] = [];

  constructor(home: string, timeoutMs: number) {
    this.#home = home;
    this.#timeoutMs = timeoutMs;
  }

  #start(): { child: ChildProcess; ended: Promise<string> } {
    const child = fork(SCRIPT, {
      detached: true,
      execArgv: [],
      stdio: ["ignore", "ignore", "pipe", "ipc"],
      env: { ...process.env, TITAN_HOME: this.#home, TITAN_LOG: "debug", TITAN_LOG_FORMAT: "" },
    });
    createInterface(child.stderr as Readable).on("line", (line) => {
      // A line that is cut short could end in half of a name, which would not be recognised and removed.
      if (line.trim() && line.length <= MAX_LINE_LENGTH) this.#log = [...this.#log, line].slice(-MAX_LOG_LINES);
    });
    child.on("exit", () => setTimeout(() => child.stderr?.destroy(), DRAIN_MS).unref());
    const ended = new Promise<string>((resolve) => {
      child.on("error", (error) => resolve(error.message));
      child.on("close", (code, signal) => resolve(`the process ended with ${signal ?? `status ${code}`}`));
    });
    return { child, ended };
  }

  async run<Kind extends keyof Tasks>(
    kind: Kind,
    ask: Tasks[Kind]["ask"],
    signal?: AbortSignal,
  ): Promise<{ answer: Tasks[Kind]["answer"] } | Failure> {
    signal?.throwIfAborted();
    this.#log = [];
    this.#running ??= this.#start();
    const { child, ended } = this.#running;
    let timer: NodeJS.Timeout | undefined;
    const interrupt = (): boolean => child.kill("SIGKILL");
    signal?.addEventListener("abort", interrupt);
    const outcome = await new Promise<{ answer: Tasks[Kind]["answer"] } | Omit<Failure, "log">>((resolve) => {
      const problem = `no result in ${formatDuration(this.#timeoutMs)}`;
      timer = setTimeout(() => resolve({ verdict: "timeout", problem }), this.#timeoutMs);
      ended.then((problem) => resolve({ verdict: "crash", problem }));
      child.once("message", (reply: { answer: Tasks[Kind]["answer"] } | { problem: string }) =>
        resolve("answer" in reply ? reply : { verdict: "error", ...reply }),
      );
      child.send({ kind, ask }, () => {});
    });
    clearTimeout(timer);
    signal?.removeEventListener("abort", interrupt);
    if ("answer" in outcome) return outcome;
    await this.stop();
    signal?.throwIfAborted();
    return { ...outcome, log: this.#log };
  }

  async stop(): Promise<void> {
    const running = this.#running;
    this.#running = undefined;
    running?.child.kill("SIGKILL");
    await running?.ended;
  }
}
