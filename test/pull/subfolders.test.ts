import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { forgetModel, listModels, nameOf } from "../../models/catalog.js";
import { peekLayout } from "../../models/peek.js";
import { readLayout } from "../../models/read-layout.js";
import { resolveModel } from "../../models/resolve.js";
import { fixture, imported, openGguf } from "../import/checkpoints.js";
import { titan } from "../support/cli.js";
import { filesIn } from "../support/mock-hub.js";
import { scratchDir } from "../support/scratch.js";
import { ggufBytes, holds, hub, pull, useOwnHub } from "./own-hub.js";

const [FULL, SMALL] = ["olmoe", "olmoe-mlx-4bit"];

const under = (folder, name) =>
  Object.fromEntries(Object.entries(filesIn(fixture(name))).map(([path, bytes]) => [`${folder}/${path}`, bytes]));

async function expectImportOf(path, name, type?) {
  const contents = ({ tensors }) => Object.values<{ data }>(tensors).map(({ data }) => data.toString("base64"));
  expect(contents(await openGguf(path))).toEqual(contents(await imported(fixture(name), type)));
}

useOwnHub();

describe("safetensors in a repository's subfolder", () => {
  test("are found past a draft head's, and take a type", async () => {
    hub.publish("acme/toy", { ...under("weights/v 2", FULL), ...under("mtp", SMALL), "README.md": "Toy" });
    const planned = await peekLayout("acme/toy");
    const path = await resolveModel("acme/toy");
    await expectImportOf(path, FULL);
    expect(await readLayout(path)).toEqual(planned);
    await expectImportOf(await pull("acme/toy:Q4_0"), FULL, "q4_0");
    expect(hub.requests.filter((request) => request.path.includes("/mtp/"))).toEqual([]);
    expect((await listModels()).map(nameOf)).toEqual(["acme/toy", "acme/toy:q4_0"]);
  });

  test("are named where there are several, and then open without the hub", async () => {
    hub.publish("acme/toy", { ...under("4bit", SMALL), ...under("FP16", FULL) });
    await expect(pull("acme/toy")).rejects.toMatchObject({
      message: "acme/toy holds several models",
      hint: expect.stringMatching(/acme\/toy:4bit\/q4_0\. It has 4bit, FP16\.$/),
    });
    const names = ["acme/toy:4bit", "acme/toy:4bit/q8_0", "acme/toy:fp16"];
    const paths = [await pull(names[0]), await pull(names[1]), await pull("acme/toy:FP16")];
    await expectImportOf(paths[0], SMALL);
    await expectImportOf(paths[1], SMALL, "q8_0");
    await expectImportOf(paths[2], FULL);
    expect((await listModels()).map(nameOf)).toEqual(names);
    hub.requests.length = 0;
    expect([await Promise.all(names.map((name) => resolveModel(name))), hub.requests]).toEqual([paths, []]);
    vi.stubEnv("HF_HUB_OFFLINE", "1");
    await forgetModel((await listModels())[0]);
    await expectImportOf(await resolveModel(names[0]), SMALL);
  });

  test("give way to safetensors at the top, and unless named to a GGUF", async () => {
    const gguf = await ggufBytes();
    hub.publish("acme/top", { ...filesIn(fixture(FULL)), ...under("original", SMALL) });
    hub.publish("acme/both", { "Toy-UD-Q2_K_XL.gguf": gguf, ...under("original", SMALL) });
    await expectImportOf(await pull("acme/top"), FULL);
    expect([holds(await pull("acme/both"), gguf), holds(await pull("acme/both:q2_k_xl"), gguf)]).toEqual([true, true]);
    await expectImportOf(await pull("acme/both:original"), SMALL);
  });
});

test("titan import finds a folder's one checkpoint past GGUFs, and asks where there are two", async () => {
  const folder = join(scratchDir(), "mes modèles");
  cpSync(fixture(SMALL), join(folder, "4bit"), { recursive: true });
  writeFileSync(join(folder, "earlier.gguf"), "an earlier import");
  const output = join(folder, "toy.gguf");
  const first = await titan(["import", folder, "-o", output]);
  expect(first.code, first.stderr).toBe(0);
  await expectImportOf(output, SMALL);
  cpSync(fixture(FULL), join(folder, "bf16"), { recursive: true });
  const { code, stderr } = await titan(["import", folder, "-o", output]);
  expect([code, stderr]).toEqual([2, expect.stringMatching(/holds several models.*Name one: 4bit, bf16\./s)]);
});
