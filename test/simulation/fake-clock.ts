import { setImmediate } from "node:timers/promises";

/** A clock whose time passes only in `advance`, which runs one timer at a time, in an order that repeats. */
export class FakeClock {
  #nowMs = 0;
  /** The earliest last. */
  #due = [];

  nowMs = () => this.#nowMs;
  sleep = (delayMs) => new Promise<void>((wake) => this.after(delayMs, wake));
  yield = () => this.sleep(0);

  after = (delayMs, action) => {
    const timer = { atMs: 0, action };
    const cancel = () => {
      const at = this.#due.indexOf(timer);
      if (at >= 0) this.#due.splice(at, 1);
    };
    const refresh = () => {
      cancel();
      timer.atMs = this.#nowMs + delayMs;
      this.#due.splice(this.#due.findLastIndex(({ atMs }) => atMs > timer.atMs) + 1, 0, timer);
    };
    refresh();
    return { refresh, cancel };
  };

  /** Runs the next timer and all the promises that follow from it. False if there is none. */
  async advance() {
    const timer = this.#due.pop();
    this.#nowMs = timer?.atMs ?? this.#nowMs;
    timer?.action();
    await setImmediate();
    return timer !== undefined;
  }
}
