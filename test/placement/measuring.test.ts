import { existsSync, rmSync, writeFileSync } from "node:fs";
import { afterAll, beforeAll, beforeEach, expect, test } from "vitest";
import { connectCluster } from "../../coordinator/cluster/connect.js";
import { startLocalWorkers } from "../../coordinator/cluster/local-workers.js";
import { ASSUMED_RATES } from "../../coordinator/placement/facts.js";
import { placeModel } from "../../coordinator/placement/place-model.js";
import { formatPlanFile } from "../../coordinator/placement/plan-file.js";
import { titanHome } from "../../core/paths.js";
import { readLayout } from "../../models/read-layout.js";
import { generatedModel } from "../support/generated-models.js";

let layout;
let worker;
let cluster;
beforeAll(async () => {
  layout = await readLayout(await generatedModel("olmoe"));
  [worker] = await startLocalWorkers(1);
  writeFileSync(titanHome("cluster.yaml"), `workers: ["127.0.0.1:${worker.port}"]`);
  cluster = await connectCluster({ clusterFile: titanHome("cluster.yaml") });
});
afterAll(() => worker?.stop());

const stored = () => titanHome("cache", "rates");
beforeEach(() => rmSync(stored(), { recursive: true, force: true }));

test("measures nothing where there is nothing to decide", async () => {
  const file = titanHome("plan.yaml");
  const memory = { kind: "share", share: 0.25 };
  writeFileSync(file, formatPlanFile(layout, await placeModel(layout, cluster, { placement: "striped" })));
  await placeModel(layout, { ...cluster, workers: [] }, { memory });
  await placeModel(layout, cluster, { placement: "local", memory });
  await placeModel(layout, cluster, { placement: "layers", capacity: 4 });
  expect((await placeModel(layout, cluster, { placement: { file }, memory })).measured).toBe(false);
  expect(existsSync(stored())).toBe(false);
});

test("measures once where there is a choice, and plans from the stored rates after that", async () => {
  const ratesOf = ({ facts }) => facts.map((node) => Object.keys(ASSUMED_RATES).map((key) => node[key]));
  const first = await placeModel(layout, cluster);
  expect(first.measured).toBe(true);
  expect(first.facts[0].diskBytesPerSec).not.toBe(ASSUMED_RATES.diskBytesPerSec);
  expect(first.facts[1].roundTripMs).not.toBe(ASSUMED_RATES.roundTripMs);
  expect(existsSync(stored())).toBe(true);
  expect(ratesOf(await placeModel(layout, cluster))).toEqual(ratesOf(first));
  expect(ratesOf(await placeModel(layout, cluster, { placement: "local", measure: true }))).toEqual(ratesOf(first));
});
