import { afterAll, beforeAll, expect, test } from "vitest";
import { connectCluster } from "../../coordinator/cluster/connect.js";
import { measureLink } from "../../coordinator/cluster/measure-link.js";
import { measureLocal, measureWorker } from "../../coordinator/placement/measure.js";
import { readLayout } from "../../models/read-layout.js";
import { computeRate } from "../../native/compute-rate.js";
import { generatedModel } from "../support/generated-models.js";

let cluster, layout;
beforeAll(async () => {
  layout = await readLayout(await generatedModel("olmoe"));
  cluster = await connectCluster({ localWorkers: 1, backend: "cpu", threads: 1 });
});
afterAll(() => cluster.close());

test("measuring a link can be interrupted", async () => {
  await expect(measureLink(cluster.workers[0], AbortSignal.timeout(20))).rejects.toThrow("aborted");
});

test.each([
  { type: 999, width: 256, hidden: 256 },
  { type: 4, width: 256, hidden: 256 },
  { type: 8, width: 100, hidden: 256 },
  { type: 8, width: 0, hidden: 0 },
  { type: 8, width: 2 ** 20, hidden: 32 },
])("the compute probe refuses %o", async (shape) => {
  await expect(computeRate("cpu", 1, shape)).rejects.toMatchObject({ code: "unsupported" });
});

test("a worker is measured once, and a probe that fails leaves its rate out", async () => {
  const [worker] = cluster.workers;
  const measured = await measureWorker(worker, layout);
  expect(measured.roundTripMs).toBeGreaterThan(0.01);
  for (const rate of ["computeBytesPerSec", "prefillBytesPerSec", "diskBytesPerSec", "linkBytesPerSec"]) {
    expect(measured[rate], rate).toBeGreaterThan(1e5);
  }
  await worker.local.stop();
  expect(await measureWorker(worker, layout)).toEqual(measured);
  const otherType = await readLayout(await generatedModel("olmoe", { expertType: "q4_0" }));
  const { computeBytesPerSec, prefillBytesPerSec, ...rest } = measured;
  expect(await measureWorker(worker, otherType)).toEqual(rest);
});

test("the coordinator is measured once, also for a model that is not downloaded", async () => {
  const options = { backend: "cpu", threads: 1 };
  const measured = await measureLocal(layout, options);
  expect(measured.diskBytesPerSec).toBeGreaterThan(1e5);
  expect(await measureLocal(layout, options)).toEqual(measured);
  const remote = { ...layout, files: [{ path: "org/repo/model.gguf", bytes: 1e9 }] };
  expect((await measureLocal(remote, options)).diskBytesPerSec).toBeGreaterThan(1e5);
});
