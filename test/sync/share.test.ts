import { readdirSync, readFileSync, rmSync, statSync, truncateSync, utimesSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { syncShare } from "../../coordinator/cluster/sync.js";
import { syncModel } from "../../coordinator/cluster/sync-model.js";
import { Throttle } from "../../coordinator/cluster/transfer/throttle.js";
import { expertHashes } from "../../models/hashes/expert-hashes.js";
import { readLayout } from "../../models/read-layout.js";
import { StoreService } from "../../proto/services.js";
import { ExpertStore } from "../../worker/store/expert-store.js";
import { generatedModel } from "../support/generated-models.js";
import { scratchDir } from "../support/scratch.js";
import { badRecords, changeExperts, everyExpert, flipByte, newWorker, recordFiles } from "./helpers.js";

let worker, store, layout, all;
beforeAll(async () => {
  layout = await readLayout(await generatedModel("olmoe"));
  all = everyExpert(layout);
  worker = await newWorker();
  store = worker.hello.storePath;
});
beforeEach(() => rmSync(store, { recursive: true, force: true }));
afterAll(() => worker.local.stop());

const ownModel = async (form, options) => readLayout(await generatedModel(form, { ...options, folder: scratchDir() }));
const FEW = [{ index: 1, experts: [0, 3, 5] }];

describe("a share", () => {
  test("is sent once, and a dry run only says so", async () => {
    const planned = await syncShare(worker, layout, FEW, { dryRun: true });
    expect(planned).toMatchObject({ sentExperts: 3, sentBytes: 3 * layout.layers[1].bytesPerExpert });
    expect(recordFiles(store)).toEqual([]);
    expect(await syncShare(worker, layout, FEW)).toEqual({ ...planned, transferMs: expect.any(Number) });
    expect(await syncShare(worker, layout, FEW)).toMatchObject({ experts: 3, sentBytes: 0 });
    expect((await worker.statistics()).storeRecords).toBe(3);
    expect(await syncShare(worker, layout, all)).toMatchObject({ experts: 64, sentExperts: 61 });
    expect(await badRecords(store, layout)).toEqual([]);
  });

  test("sends 1% when 1% of the experts changed, and hashes only a changed model", async () => {
    const model = await ownModel("olmoe", { experts: 50 });
    const labels = [];
    const sync = () => syncShare(worker, model, everyExpert(model), { onProgress: ({ label }) => labels.push(label) });
    await sync();
    expect(labels.splice(0)).toContain(`${worker.name} (hashing)`);
    await sync();
    expect(labels).toEqual([]);
    const { atime, mtime } = statSync(model.files[0].path);
    changeExperts(model, 100);
    utimesSync(model.files[0].path, atime, mtime);
    expect(await sync()).toMatchObject({ sentExperts: 2, sentBytes: model.expertBytes / 100 });
  });

  test("is repaired after a flipped byte, a cut-off file and a lost one", async () => {
    await syncShare(worker, layout, all);
    const [flipped, cut, lost, rotten, touched] = recordFiles(store);
    const { mtime } = statSync(rotten);
    flipByte(flipped, 100);
    truncateSync(cut, 5000);
    rmSync(lost);
    flipByte(rotten, 100);
    for (const path of [cut, rotten]) utimesSync(path, mtime, mtime);
    utimesSync(touched, new Date(), new Date());
    expect(await syncShare(worker, layout, all, { verify: true, dryRun: true })).toMatchObject({ damagedExperts: 3 });
    expect(await badRecords(store, layout)).toEqual([flipped, cut, rotten]);
    expect(await syncShare(worker, layout, all)).toMatchObject({ sentExperts: 3, damagedExperts: 2 });
    expect(await syncShare(worker, layout, all, { verify: true })).toMatchObject({ sentExperts: 1, damagedExperts: 1 });
    expect(await badRecords(store, layout)).toEqual([]);
  });

  test("is refused if the model changes on the way", async () => {
    const model = await ownModel("olmoe");
    const onProgress = ({ label, doneBytes }) => label === worker.name && doneBytes === 0 && changeExperts(model, 64);
    await expect(syncShare(worker, model, all, { onProgress })).rejects.toThrow("changed while it was being read");
    expect(await badRecords(store, layout)).toEqual([]);
  });

  test("prunes what is neither in it nor in use", async () => {
    await syncShare(worker, layout, all);
    const [{ hashes }] = await expertHashes(layout, [{ index: 0, experts: [1, 2] }]);
    const release = (await ExpertStore.open(store)).pin(hashes);
    const pruned = { records: 59, inUse: 2 };
    expect(await syncShare(worker, layout, FEW, { prune: true, dryRun: true })).toMatchObject({ pruned });
    expect(recordFiles(store)).toHaveLength(64);
    expect(await syncShare(worker, layout, FEW, { prune: true })).toMatchObject({ pruned, sentBytes: 0 });
    release();
    expect(recordFiles(store)).toHaveLength(5);
  });

  test.each([
    ["other bytes than their hash", "0".repeat(32), 4, "have another hash"],
    ["too few bytes", "0".repeat(32), 3, "ended in the middle of a record"],
    ["too many bytes", "0".repeat(32), 5, "more data than its header announced"],
    ["a name that is no hash", "../name", 4, "hash"],
  ])("refuses a record with %s", async (_, hash, bytes, message) => {
    const error = await worker.withClient(StoreService, (client) => {
      const call = client.put().resume();
      call.write({ begin: { totalBytes: 1e6 } });
      call.write({ header: { hash, partBytes: [4] } });
      call.end({ data: Buffer.alloc(bytes) });
      return new Promise((resolve) => call.on("error", resolve).on("status", resolve));
    });
    expect(error.details).toContain(message);
    expect(recordFiles(store)).toEqual([]);
  });
});

describe("a whole model", () => {
  const expectCopy = (model, path) => {
    for (const file of model.files) {
      const copy = join(dirname(path), file.path.split("/").at(-1));
      expect(readFileSync(copy).equals(readFileSync(file.path)), copy).toBe(true);
    }
  };

  test("is built from the store, the old copy and the wire", async () => {
    const model = await ownModel("gpt-oss", { parts: 3, emptyFirstPart: true });
    await syncShare(worker, model, everyExpert(model));
    const { path, bytes, sentBytes } = await syncModel(worker, model);
    expect(sentBytes).toBeLessThanOrEqual(bytes - model.expertBytes);
    expectCopy(model, path);
    expect((await syncModel(worker, model)).sentBytes).toBe(0);
    changeExperts(model, 64);
    expect((await syncModel(worker, model)).sentBytes).toBe(model.layers[3].bytesPerExpert);
    flipByte(path, 50);
    expect((await syncModel(worker, model)).sentBytes).toBe(model.files[0].bytes);
    expectCopy(model, path);

    await syncShare(worker, model, [], { prune: true });
    expectCopy(model, path);
    await syncShare(worker, layout, [], { prune: true });
    expect(readdirSync(dirname(path))).toEqual([]);
  });

  test("has no name until it is whole, and resumes", async () => {
    const stop = new AbortController();
    const onProgress = ({ label, doneBytes }) => label.includes("whole") && doneBytes > 1e6 && stop.abort();
    const options = { signal: stop.signal, onProgress, throttle: new Throttle(4e6) };
    await expect(syncModel(worker, layout, options)).rejects.toThrow("aborted");
    expect(readdirSync(join(store, "whole-models"))).toEqual([expect.stringMatching(/^\..*\.partial$/)]);
    const { path, bytes, sentBytes } = await syncModel(worker, layout);
    expect(sentBytes).toBeLessThan(bytes - 1e6);
    expectCopy(layout, path);
  });
});
