import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Child } from "../../core/child.js";
import { scratchDir } from "../support/scratch.js";

function start(options) {
  const child = new Child("../test/core/child-calls.mjs", options);
  onTestFinished(() => child.stop());
  return child;
}

test("a call gives its events in order and then its answer, and a refusal leaves the child usable", async () => {
  const child = start();
  const refusal = { code: "not_found", message: "no such thing", hint: "Look elsewhere." };
  await expect(child.call("refuse")).rejects.toMatchObject(refusal);
  const ask = { rows: new Float32Array([1.5]), limit: Infinity };
  const events = [];
  expect(await child.call("echo", ask, { onEvent: (event) => events.push(event) })).toEqual(ask);
  expect(events).toEqual(["first", "second"]);
});

test("a crash is reported after its last words, and so is a call to the dead process", async () => {
  const lines = [];
  const child = start({ onStderr: (line) => lines.push(line) });
  const crash = { how: "crash", message: "the process ended with SIGKILL" };
  await expect(child.call("crash")).rejects.toMatchObject(crash);
  expect([lines, child.alive]).toEqual([["last words"], false]);
  await expect(child.call("echo", 1)).rejects.toMatchObject(crash);
});

test("an abort lets the child clean up, and ends it", async () => {
  const cleaned = join(scratchDir(), "cleaned");
  const child = start({ env: { CLEANED: cleaned } });
  const stop = new AbortController();
  const onEvent = () => stop.abort(new Error("enough"));
  await expect(child.call("wait", undefined, { signal: stop.signal, onEvent })).rejects.toThrow("enough");
  expect([existsSync(cleaned), child.alive]).toEqual([true, false]);
});

test("a child whose event loop is stuck is killed after the deadline", async () => {
  const child = start();
  await child.call("echo", 1);
  const late = { how: "timeout", message: "no result in 100 ms" };
  await expect(child.call("spin", undefined, { timeoutMs: 100 })).rejects.toMatchObject(late);
});
