import { existsSync, linkSync } from "node:fs";
import { basename, join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { ExpertService } from "../../proto/services.js";
import { generatedModel } from "../support/generated-models.js";
import { withLoaded } from "../support/logits.js";
import { scratchDir } from "../support/scratch.js";
import { bitsAfterPrompts, smallestCaches, variedTokens } from "../support/sharding.js";
import { recordFiles } from "../sync/helpers.js";
import { FUZZ_TIMEOUT_MS, fuzz } from "./fuzz.js";
import { throwIfFailed, useFuzzedWorker } from "./fuzzed-worker.js";
import { mutateFields, pick } from "./mutate.js";
import { ggufMutation } from "./mutate-gguf.js";

const worker = useFuzzedWorker();
const { requestSerialize, requestDeserialize } = ExpertService.service.Serve;
const asOnTheWire = (request) => requestDeserialize(requestSerialize(request));

/** What a real coordinator sends for a short prompt and one more token. */
async function recorded(form, placement, streams) {
  const path = await generatedModel(form, { experts: 8, k: 2 });
  const connected = { workers: [worker.handle], absent: [], close: async () => {} };
  const options = {
    connected,
    placement,
    threads: 1,
    ctx: 256,
    sequences: 2,
    ...(streams && (await smallestCaches(path))),
  };
  const sent = vi.spyOn(ExpertService.service.Serve, "requestSerialize");
  await withLoaded(path, options, (model) => bitsAfterPrompts(model, variedTokens(8, 320), [3], 1));
  const requests = sent.mock.calls.map(([request]) => asOnTheWire(request));
  sent.mockRestore();
  const calls = requests.flatMap(({ frame, step }) => (frame ? [{ frame }] : step ? [{ step }] : []));
  return { open: { ...requests[0].open, cold: true }, calls: [...calls.slice(0, 1), ...calls.slice(1).slice(-2)] };
}

/** A record that is described wrongly fails its hash and is dropped. Returns a function that puts all back. */
function keepRecords() {
  const folder = scratchDir();
  const pairs = recordFiles(worker.handle.hello.storePath).map((path) => [join(folder, basename(path)), path]);
  for (const [kept, path] of pairs) linkSync(path, kept);
  return () => {
    for (const [kept, path] of pairs) if (!existsSync(path)) linkSync(kept, path);
  };
}

/** Opens a stream, sends the calls, and gives the rows of their replies. Every call with an id must get one. */
async function play({ open, calls }) {
  let owed = 1 + calls.filter((call) => (asOnTheWire(call).frame ?? asOnTheWire(call).step)?.callId).length;
  const isDone = ({ opened }, send) => {
    if (!opened) return --owed === 0;
    send([
      ...calls.map((call) => (call.frame ? { frame: { ...call.frame, handle: opened.handle } } : call)),
      // A changed step may await its rows, or pass them on, which is then its answer.
      ...calls.flatMap((call) => (call.step ? [{ handover: { callId: asOnTheWire(call).step.callId } }] : [])),
      { settle: {} },
    ]);
    return false;
  };
  const responses = await worker.call(ExpertService, "Serve", [{ open }], { isDone });
  const replies = responses.flatMap(({ reply }) => reply ?? []);
  for (const { errorCode, errorMessage } of replies.filter((reply) => reply.errorCode === "internal").concat(replies)) {
    throwIfFailed(errorCode, errorMessage);
  }
  return replies.toSorted((a, b) => a.callId - b.callId).map(({ rows }) => rows);
}

async function fuzzStream(count, sound, mutate) {
  const restore = keepRecords();
  const before = await play(sound);
  expect(before.length).toBeGreaterThan(1);
  expect(await fuzz(count, sound, mutate, (stream) => play(stream).finally(restore))).toBeGreaterThan(0);
  expect(await play(sound)).toEqual(before);
}

function inOpen(random, { open, calls }) {
  const [changed, change] = mutateFields(random, open);
  return [{ open: changed, calls }, change];
}

function inCalls(random, { open, calls }) {
  const hints = {
    hintLayer: open.layers.at(-1).index,
    hints: [1, 2, 3],
    codec: pick(random, [1, 2]),
    phase: pick(random, [1, 2]),
  };
  const changes = [{ sequence: 1, source: 0, length: 2 }];
  const full = calls.map(({ frame, step }) =>
    frame
      ? { frame: { ...frame, ...hints, codec: random.below(4) ? frame.codec : hints.codec } }
      : { step: { ...step, changes: [...step.changes, ...changes] } },
  );
  const [changed, change] = mutateFields(random, [...full, { cancel: { callId: 1 } }]);
  return [{ open, calls: changed }, change];
}

describe("a worker refuses or serves a changed stream, and then answers as before", {
  timeout: FUZZ_TIMEOUT_MS,
}, () => {
  test("a share of experts", async () => {
    const sound = await recorded("gpt-oss", "striped", true);
    await fuzzStream(100, sound, (random) => pick(random, [inOpen, inCalls])(random, sound));
  });

  test.each([
    ["olmoe", false],
    ["gpt-oss", true],
  ])("a stage of %s, streaming: %s", async (form, streams) => {
    const sound = await recorded(form, "stages", streams);
    const { stage } = sound.open;
    const mutateHeader = await ggufMutation(stage);
    const inHeader = (random, { open, calls }) => {
      const [{ header, fileBytes }, change] = mutateHeader(random);
      return [{ open: { ...open, stage: { ...stage, header, fileBytes } }, calls }, `header: ${change}`];
    };
    await fuzzStream(40, sound, (random) => pick(random, [inOpen, inOpen, inCalls, inHeader])(random, sound));
  });
});

test("a stage ignores a router of an impossible shape, and takes rows only for its tables", async () => {
  const { open, calls } = await recorded("olmoe", "stages", true);
  const sound = await play({ open, calls });
  for (const shape of [{ type: 4 }, { columns: 0, rows: 2 ** 32 - 1 }, { type: 8, columns: 33 }]) {
    const routers = open.stage.routers.map((router) => ({ ...router, weights: { ...router.weights, ...shape } }));
    expect(await play({ open: { ...open, stage: { ...open.stage, routers } }, calls })).toEqual(sound);
  }
  const step = { ...calls[0].step, tables: [{ name: "blk.0.attn_q.weight", rows: Buffer.alloc(8) }] };
  await expect(play({ open, calls: [{ step }] })).rejects.toThrow("blk.0.attn_q.weight is not a table");
  const context = { ...open.stage.context, contextTokens: 2 ** 30 };
  await expect(play({ open: { ...open, stage: { ...open.stage, context } }, calls })).rejects.toThrow("does not fit");
});
