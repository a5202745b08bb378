import { setImmediate } from "node:timers/promises";

export interface Timer {
  /** Starts the wait again, even if it has ended. */
  refresh(): void;
  cancel(): void;
}

/** Time, for the code that the simulation runs. */
export interface Clock {
  nowMs(): number;
  /** The timer does not keep the process alive. */
  after(delayMs: number, action: () => void): Timer;
  /** Lets sockets and timers have their turn. */
  yield(): Promise<void>;
}

export const systemClock: Clock = {
  nowMs: () => performance.now(),
  after(delayMs, action) {
    const timeout = setTimeout(action, delayMs).unref();
    return { refresh: () => void timeout.refresh(), cancel: () => clearTimeout(timeout) };
  },
  yield: () => setImmediate(),
};
