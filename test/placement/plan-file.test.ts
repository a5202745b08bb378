import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { planFromFile, readPlanFile } from "../../coordinator/placement/plan-from-file.js";
import { scratchDir } from "../support/scratch.js";
import { GB, node, paperModel } from "./literals.js";

const layout = paperModel({ layers: 2, experts: 4, k: 2 });
const FILE = `version: 1
layers:
  - layer: 1
    experts: { coordinator: all }
  - layer: 2
    experts:
      Studio: 0 - 1, 3
      laptop: [2]
    replicas: { laptop: 0 }
`;

async function read(text, workers = ["studio", "laptop"], away = []) {
  const path = join(scratchDir(), "plan.yaml");
  writeFileSync(path, text);
  return planFromFile(
    { layout, wire: "fast", nodes: ["coordinator", ...workers].map((name) => node(name, GB)) },
    await readPlanFile(layout, path, ["coordinator", ...workers, ...away]),
  );
}

test("reads a file as a person edits it", async () => {
  expect((await read(FILE)).layers).toEqual([
    { kind: "whole", index: 1 },
    { kind: "sharded", index: 2, owners: [[1, 2], [1], [2], [1]] },
  ]);
});

test("passes an absent worker's experts to the next owner", async () => {
  const plan = await read(FILE, ["laptop"], ["studio"]);
  expect(plan.layers[1].owners).toEqual([[1], [0], [1], [0]]);
  expect(plan.reason).toContain("standing in for studio");
});

test.each([
  ["Studio:", "stuido:", "line 7: layers[1].experts.stuido: unknown node"],
  ["[2]", "[2, 4]", "line 8: layers[1].experts.laptop: the layer has no expert 4"],
  ["[2]", "0-99999999999", "has no expert 99999999999"],
  ["[2]", "3-2", '"3-2" is not an expert or a range'],
  ["[2]", "2-3", "studio already has expert 3"],
  ["laptop: 0", "laptop: 2", "line 9: layers[1].replicas[0].laptop: laptop already has expert 2"],
  [", 3", "", "line 6: layers[1].experts: no node has expert 3 of layer 2"],
  ["layer: 2", "layer: 7", "line 5: layers[1]: the model has no experts in layer 7"],
  ["layer: 2", "layer: 1", "layer 1 appears twice"],
  [/ {2}- layer: 2.*/s, "", "layer 2 is missing"],
  ["version: 1", "version: 2", "has version 2"],
])("refuses %s changed to %s", async (from, to, message) => {
  await expect(read(FILE.replace(from, to))).rejects.toThrow(message);
});
