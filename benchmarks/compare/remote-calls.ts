import { sum } from "../../core/statistics.js";
import { decode } from "../support/feeding.js";

/**
 * Decodes with every layer on the first worker. For each call it gives the round trip less the worker's compute, and
 * the idle time before it. A link cannot see the hand-offs to and from the engine's thread, so each call also bears
 * its step's mean of those.
 */
export async function timeCalls(model, tokens) {
  const link = model.links[1];
  const [costsMs, gapsMs, sentMs] = [[], [], new Map()];
  const startBytes = link.wireBytes;
  let last = { atMs: performance.now(), computeMs: link.counters.computeMs };
  let calls = [];
  link.watcher = {
    sent: ({ callId }) => sentMs.set(callId, performance.now()),
    replied({ callId }) {
      const [startMs, atMs] = [sentMs.get(callId), performance.now()];
      gapsMs.push(startMs - last.atMs);
      // The link takes the reply's counters just after this.
      queueMicrotask(() => {
        const { computeMs } = link.counters;
        calls.push({ tripMs: atMs - startMs, computeMs: computeMs - last.computeMs });
        last = { atMs, computeMs };
      });
    },
  };
  for (const at of tokens.keys()) {
    calls = [];
    const { servingMs } = await decode(model, tokens, at, 1);
    const handOffMs = (servingMs - sum(calls.map(({ tripMs }) => tripMs))) / calls.length;
    costsMs.push(...calls.map(({ tripMs, computeMs }) => tripMs + handOffMs - computeMs));
  }
  link.watcher = undefined;
  if (costsMs.length === 0) throw new Error("no call reached the worker");
  return { costsMs, gapsMs, bytesEachWay: Math.round((link.wireBytes - startBytes) / costsMs.length / 2) };
}
