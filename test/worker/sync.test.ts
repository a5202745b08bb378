import { expect, test } from "vitest";
import { connectCluster } from "../../coordinator/cluster/connect.js";
import { expertHashes } from "../../coordinator/cluster/expert-hashes.js";
import { syncShare } from "../../coordinator/cluster/sync.js";
import { readLayout } from "../../coordinator/models/read-layout.js";
import { generatedModel } from "../support/generated-models.js";

test("a worker receives its share once", async () => {
  const layout = await readLayout(await generatedModel("olmoe"));
  const share = [{ index: 1, experts: [0, 3, 5] }];
  const cluster = await connectCluster({ localWorkers: 1 });
  try {
    const [worker] = cluster.workers;
    expect(await syncShare(worker, layout, share)).toMatchObject({ experts: 3, sentExperts: 3 });
    expect(await syncShare(worker, layout, share, { verify: true })).toMatchObject({ experts: 3, sentBytes: 0 });
    expect((await worker.statistics()).storeRecords).toBe(3);
    expect(new Set((await expertHashes(layout, share))[0].hashes).size).toBe(3);
  } finally {
    await cluster.close();
  }
});
