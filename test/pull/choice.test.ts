import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import { formatBytes } from "../../core/units.js";
import { listModels, nameOf } from "../../models/catalog.js";
import { peekLayout } from "../../models/peek.js";
import { readLayout } from "../../models/read-layout.js";
import { resolveModel } from "../../models/resolve.js";
import { fixture, imported, readJson } from "../import/checkpoints.js";
import { startTitan, titan } from "../support/cli.js";
import { generatedModel } from "../support/generated-models.js";
import { filesIn, isWeights } from "../support/mock-hub.js";
import { ggufBytes, holds, hub, pull, stallAfter, useOwnHub } from "./own-hub.js";

const [FIRST, SECOND] = [await ggufBytes(), await ggufBytes({ expertType: "q4_0" })];
const OLMOE = filesIn(fixture("olmoe"));
const weightBytes = (files) =>
  Object.keys(files)
    .filter(isWeights)
    .reduce((sum, name) => sum + files[name].length, 0);

useOwnHub();

describe("a name", () => {
  test("picks a branch, a pull request or a commit after its @", async () => {
    const commit = hub.publish("acme/tiny", { "tiny.gguf": SECOND }, "refs/pr/7");
    hub.publish("acme/tiny", { "tiny.gguf": FIRST });
    expect(holds(await pull("acme/tiny@refs/pr/7"), SECOND)).toBe(true);
    expect(holds(await pull(`acme/tiny@${commit}`), SECOND)).toBe(true);
    expect(holds(await pull("acme/tiny"), FIRST)).toBe(true);
    expect(hub.downloads()).toHaveLength(2);
    await expect(pull("acme/tiny@v9")).rejects.toThrow(/has no such revision/);
    await expect(pull("acme/tinny")).rejects.toThrow(/neither a path here nor a model/);
  });

  test("picks a GGUF after its colon, with all its parts and nothing else", async () => {
    const first = await generatedModel("olmoe", { parts: 2 });
    const part = (n) => readFileSync(join(dirname(first), basename(first).replace("00001-of", `0000${n}-of`)));
    hub.publish("acme/tiny", {
      "tiny-Q8_0.gguf": FIRST,
      "tiny-Q4_0.gguf": SECOND,
      "mmproj-F16.gguf": "an image encoder",
      "Q4_K_M/tiny-Q4_K_M-00001-of-00002.gguf": part(1),
      "Q4_K_M/tiny-Q4_K_M-00002-of-00002.gguf": part(2),
    });
    expect((await readLayout(await pull("acme/tiny:Q4_K_M"))).layers).toHaveLength(4);
    expect(hub.downloads()).toHaveLength(2);
    expect(holds(await pull("acme/tiny:q4_0"), SECOND)).toBe(true);
    expect(holds(await pull("acme/tiny"), FIRST)).toBe(true);
    await expect(pull("acme/tiny:q2_k")).rejects.toMatchObject({ hint: expect.stringContaining("q4_0, q4_k_m, q8_0") });
  });

  test("that is a mistyped path never reaches the hub", async () => {
    for (const path of ["./tiny", "models/tiny.gguf", "test/tiny"]) {
      await expect(resolveModel(path)).rejects.toThrow(/no such file or folder/);
    }
    expect(hub.requests).toEqual([]);
  });
});

describe("safetensors", () => {
  test.each(["olmoe", "qwen3-moe-mlx-4bit", "qwen4-exp"])(
    "of %s become what an import of the folder gives",
    async (name) => {
      hub.publish(`acme/${name}`, { ...filesIn(fixture(name)), "pytorch_model.bin": "unwanted" });
      const planned = await peekLayout(`acme/${name}`);
      expect(hub.downloads()).toEqual([]);
      const path = await resolveModel(`acme/${name}`);
      expect(holds(path, (await imported(fixture(name))).file)).toBe(true);
      expect(await readLayout(path)).toEqual(planned);
      expect(hub.requests.filter((request) => /\.bin$|expected/.test(request.path))).toEqual([]);
      hub.requests.length = 0;
      expect([await resolveModel(`acme/${name}`), hub.requests]).toEqual([path, []]);
    },
  );

  test("are pulled and imported by titan run", async () => {
    hub.publish("acme/olmoe-4bit", filesIn(fixture("olmoe-mlx-4bit")));
    const { texts, prompts } = readJson(fixture("olmoe-mlx-4bit", "expected.json"));
    const flags = ["-p", texts[0].text, "--raw", "-n", 1, "--temp", 0, "--backend", "cpu", "--threads", 1, "--json"];
    const { code, stdout, stderr } = await titan(["run", "acme/olmoe-4bit", ...flags]);
    expect(code, stderr).toBe(0);
    expect(stderr).toMatch(/grows its weights by 11%.* A GGUF .* would be smaller.* to download/s);
    const { ids, logits } = prompts.at(-1);
    expect(JSON.parse(stdout)).toMatchObject({
      prompt_tokens: ids.length,
      tokens: [logits.indexOf(Math.max(...logits))],
    });
  });

  test("are downloaded once for two types, and a newer commit replaces the older conversion", async () => {
    hub.publish("acme/olmoe", OLMOE);
    const [older, small] = [await pull("acme/olmoe"), await pull("acme/olmoe:Q4_0")];
    expect(holds(small, (await imported(fixture("olmoe"), "q4_0")).file)).toBe(true);
    hub.publish("acme/olmoe", { ...OLMOE, "chat_template.jinja": "a newer template" });
    expect(readFileSync(await pull("acme/olmoe")).includes("a newer template")).toBe(true);
    expect([existsSync(older), hub.downloads().length]).toEqual([false, 2]);
    expect((await listModels()).map(nameOf)).toEqual(["acme/olmoe", "acme/olmoe:q4_0"]);
  });

  test("have both sizes stated first, and titan models lists and removes them", async () => {
    hub.publish("acme/olmoe", OLMOE);
    const { stdout, stderr } = await titan(["pull", "acme/olmoe"]);
    const [path, bytes] = [stdout.trim(), statSync(stdout.trim()).size];
    const sizes = `${formatBytes(weightBytes(OLMOE))} to download, and ${formatBytes(bytes)} once converted`;
    expect(stderr.split("\n")[0]).toBe(`acme/olmoe: ${sizes}`);
    const { models } = JSON.parse((await titan(["models", "--json"])).stdout);
    expect(models).toMatchObject([{ name: "acme/olmoe", type: "q8_0", path, bytes }]);
    await titan(["models", "--remove", "acme/olmoe"]);
    expect([existsSync(path), await listModels()]).toEqual([false, []]);
  });
});

describe("before any weights are downloaded", () => {
  const deepseek = JSON.stringify({ ...readJson(fixture("olmoe", "config.json")), model_type: "deepseek_v3" });
  /** The environment of a `titan` to which every disk reports this much free space. */
  const withFreeDisk = (bytes) => {
    const patch = `import fs from "node:fs/promises"; import { syncBuiltinESMExports } from "node:module";
      fs.statfs = async () => ({ bsize: 1, bavail: ${bytes}, blocks: 1e15 }); syncBuiltinESMExports();`;
    return { env: { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(patch)}` } };
  };

  test("another family is refused from its config, with the advice to use a GGUF", async () => {
    hub.publish("acme/other", { ...OLMOE, "config.json": deepseek });
    const { code, stderr } = await titan(["pull", "acme/other"]);
    expect([code, stderr]).toEqual([2, expect.stringMatching(/family is "deepseek_v3".*Use a GGUF/s)]);
    expect(hub.requests.filter(({ path }) => isWeights(path))).toEqual([]);
  });

  test("an unknown type and a repository without weights are refused", async () => {
    hub.publish("acme/olmoe", OLMOE);
    hub.publish("acme/pickled", { "pytorch_model.bin": "weights" });
    await expect(pull("acme/olmoe:q7")).rejects.toThrow(/cannot import to the type "q7"/);
    await expect(pull("acme/pickled")).rejects.toThrow(/neither GGUF nor safetensors/);
    expect(hub.downloads()).toEqual([]);
  });

  test("a model larger than the disk is refused", async () => {
    hub.publish("acme/huge", { "huge.gguf": { data: FIRST, size: 4e15 } });
    const confirm = vi.fn();
    await expect(pull("acme/huge", { confirm })).rejects.toThrow(/the model needs .* is free/);
    expect([hub.downloads(), confirm.mock.calls]).toEqual([[], []]);
  });

  test("the download and the conversion must fit one disk together", async () => {
    hub.publish("acme/olmoe", OLMOE);
    const needed = weightBytes(OLMOE) + (await imported(fixture("olmoe"))).plan.bytes;
    const { code, stderr } = await titan(["pull", "acme/olmoe"], withFreeDisk(needed - 1));
    expect([code, stderr]).toEqual([1, expect.stringContaining("set HF_HOME or set TITAN_HOME")]);
    expect([hub.downloads(), readdirSync(process.env.TITAN_HOME).includes("models")]).toEqual([[], false]);
  });

  test("more than 20 GB needs --yes where nobody can be asked", async () => {
    hub.publish("acme/large", { "large.gguf": { data: FIRST, size: 21e9 } });
    const { code, stderr } = await titan(["pull", "acme/large"], withFreeDisk(1e12));
    expect([code, stderr, hub.downloads()]).toEqual([2, expect.stringMatching(/takes 21 GB.*Add --yes/s), []]);
    hub.send = stallAfter(1000);
    const { child, done } = startTitan(["pull", "acme/large", "--yes"], withFreeDisk(1e12));
    await expect.poll(() => hub.downloads(), { timeout: 60_000 }).toHaveLength(1);
    child.kill("SIGINT");
    expect((await done).code).toBe(130);
  });
});
