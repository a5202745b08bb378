import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { NO_WORKERS } from "../../coordinator/inference/load.js";
import { fitPlan, ladderOf } from "../../lab/quality/quantize/fit.js";
import { ImportanceMatrix } from "../../lab/quality/quantize/importance.js";
import { formatRule, parseRule } from "../../lab/quality/quantize/plan.js";
import { TARGET_TYPES } from "../../lab/quality/quantize/target-types.js";
import { applyPlan, readSourceModel } from "../../lab/quality/quantize/variant.js";
import { writeVariant } from "../../lab/quality/quantize/write-variant.js";
import { ggmlType } from "../../models/gguf/ggml-types.js";
import { meta } from "../../models/gguf/metadata.js";
import { writeGguf } from "../../models/gguf/writer.js";
import { readLayout } from "../../models/read-layout.js";
import { requantize } from "../../native/requantize.js";
import { titan } from "../support/cli.js";
import { generatedModel, MOE_FORMS } from "../support/generated-models.js";
import { logitsOf, meanKl } from "../support/logits.js";
import { scratchDir } from "../support/scratch.js";

const folder = scratchDir();
const open = async (path) => readSourceModel(await readLayout(path));
const typeIn = ({ tensors }, name) => ggmlType(tensors.find((tensor) => tensor.name === name).type).name;
const TOKENS = [40, 41, 77, 90, 120, 200, 55, 61];
let model: string;

function bytesOf({ layout, tensors }, name) {
  const { file, offset, bytes } = tensors.find((tensor) => tensor.name === name);
  return readFileSync(layout.files[file].path).subarray(offset, offset + bytes);
}

async function floatsOf(values, from, columns) {
  return new Float32Array(Uint8Array.from(await requantize({ columns, from, to: 0, values })).buffer);
}

async function written(source, rules, options?) {
  const path = join(scratchDir(), "variant.gguf");
  await writeVariant(source, applyPlan(source, rules.map(parseRule)), path, options);
  return open(path);
}

beforeAll(async () => {
  model = await generatedModel("qwen3moe", { width: 256, hidden: 256, experts: 4, k: 2, layers: 3 });
});

test("a plan gives each class and range its type, at the size that the dry run said", async () => {
  const [plan, output] = [join(folder, "plan.yaml"), join(folder, "out.gguf")];
  const rules = [
    "tensors: Experts, type: Q4_0",
    "tensors: expert down, layers: 1-, type: q6_k",
    "tensors: attention, layers: 0, type: q5_0",
  ];
  writeFileSync(plan, `\uFEFFrules:\r\n${rules.map((rule) => `  - { ${rule} }\r\n`).join("")}`);
  const args = ["quantize", model, "--plan", plan, "--set", "embeddings=q8_0", "-o", output, "--json"];
  const dry = JSON.parse((await titan([...args, "--dry-run"])).stdout);
  expect(existsSync(output)).toBe(false);
  expect(JSON.parse((await titan(args)).stdout)).toEqual({ ...dry, path: output });
  expect(statSync(output).size).toBe(dry.bytes);
  const [source, variant] = await Promise.all([model, output].map(open));
  const names = [
    "blk.2.ffn_up_exps",
    "blk.0.ffn_down_exps",
    "blk.2.ffn_down_exps",
    "blk.0.attn_q",
    "blk.1.attn_q",
    "token_embd",
    "output",
  ];
  expect(names.map((name) => typeIn(variant, `${name}.weight`))).toEqual([
    "q4_0",
    "q4_0",
    "q6_k",
    "q5_0",
    "f16",
    "q8_0",
    "f16",
  ]);
  expect(bytesOf(variant, "blk.1.ffn_gate_inp.weight").equals(bytesOf(source, "blk.1.ffn_gate_inp.weight"))).toBe(true);
});

test.each(MOE_FORMS)("%s still runs, close to its source, with all at 8 bits", async (form) => {
  const path = await generatedModel(form);
  const variant = await written(await open(path), ["all=q8_0"]);
  const [before, after] = await Promise.all(
    [path, variant.layout.files[0].path].map((file) => logitsOf(file, TOKENS, { threads: 1, ctx: 256 })),
  );
  // With random weights, a little noise already sends tokens to other experts. A wrong tensor gives several nats.
  expect(meanKl(before, after, TOKENS.length)).toBeLessThan(0.5);
  expect(variant.layout.layers[0].router?.weights.type ?? 0).toBe(0);
});

test("a split model becomes one file, and rows that do not fit a type fall back", async () => {
  const variant = await written(await open(await generatedModel("qwen3moe", { parts: 3 })), ["all=q4_k"]);
  expect([variant.layout.files.length, typeIn(variant, "blk.3.ffn_down_exps.weight")]).toEqual([1, "q5_0"]);
  expect((await logitsOf(variant.layout.files[0].path, TOKENS)).every(Number.isFinite)).toBe(true);
});

// The tables of the 1- and 2-bit types take seconds to build; iq2_xxs stands for them.
test.each(TARGET_TYPES.filter((type) => !/^iq(1|2_x?s$)/.test(type)))(
  "%s keeps the weights' direction",
  async (type) => {
    const weights = Float32Array.from({ length: 512 }, (_, at) => Math.sin(at * at));
    const job = {
      columns: 256,
      from: 0,
      to: ggmlType(type).id,
      values: new Uint8Array(weights.buffer),
      importance: new Float32Array(256).fill(1),
    };
    const back = await floatsOf(await requantize(job), job.to, 256);
    expect(
      weights.reduce((sum, value, at) => sum + value * back[at], 0) / Math.hypot(...weights) / Math.hypot(...back),
    ).toBeGreaterThan(0.9);
  },
);

test("an importance matrix, in either format, protects each expert's own columns", async () => {
  const name = "blk.0.ffn_up_exps.weight";
  const matters = (expert, column) => column % 4 === expert;
  const sums = Float32Array.from({ length: 4 * 256 }, (_, at) => (matters(at >> 8, at & 255) ? 200 : 0.02));
  const [modern, legacy] = ["imatrix.gguf", "imatrix.dat"].map((file) => join(folder, file));
  const stored = [
    { name: `${name}.in_sum2`, type: 0, shape: [256, 4], data: sums },
    { name: `${name}.counts`, type: 0, shape: [1, 4], data: Float32Array.of(2, 2, 2, 2) },
  ];
  await writeGguf(modern, { "general.type": meta.string("imatrix") }, stored, ({ data }, push) => push(data));
  const integers = (...values) => Buffer.from(Int32Array.from(values).buffer);
  writeFileSync(
    legacy,
    Buffer.concat([integers(1, name.length), Buffer.from(name), integers(2, sums.length), Buffer.from(sums.buffer)]),
  );

  const source = await open(model);
  const original = await floatsOf(bytesOf(source, name), ggmlType("q8_0").id, 256);
  const errorsWith = async (path?) => {
    const variant = await written(source, ["expert_gate_up:0=q3_k"], {
      importance: path && (await ImportanceMatrix.open(path)),
    });
    const back = await floatsOf(bytesOf(variant, name), ggmlType("q3_k").id, 256);
    const errors = [0, 0, 0, 0];
    for (const [at, value] of original.entries())
      if (matters(at >> 16, at & 255)) errors[at >> 16] += (value - back[at]) ** 2;
    return errors;
  };
  const [plain, guided] = [await errorsWith(), await errorsWith(modern)];
  for (const expert of [0, 1, 2, 3]) expect(guided[expert]).toBeLessThan(0.8 * plain[expert]);
  expect(await errorsWith(legacy)).toEqual(guided);

  const importance = await ImportanceMatrix.open(modern);
  await expect(written(await open(await generatedModel("qwen3moe")), ["all=q4_0"], { importance })).rejects.toThrow(
    `1024 values for ${name}`,
  );
  await expect(written(source, ["experts=iq2_xxs"])).rejects.toThrow("needs an importance matrix");
  writeFileSync(legacy, readFileSync(legacy).subarray(0, 100));
  await expect(ImportanceMatrix.open(legacy)).rejects.toThrow("is cut off");
});

test("--fit takes the largest plan that the memory holds, and counts the workers'", async () => {
  const source = await open(model);
  const sizes = ladderOf([0, 1, 2], false).map(
    (rules) => applyPlan(source, rules, { shrinkOnly: true }).layout.expertBytes,
  );
  expect(sizes).toEqual(sizes.toSorted((a, b) => b - a));
  const within = (share) => fitPlan(source, NO_WORKERS, { memory: { kind: "share", share }, hasImportance: false });
  for (const share of [1, 0.7, 0.4]) {
    expect((await within(share)).variant.layout.expertBytes).toBe(
      sizes.find((bytes) => bytes <= Math.ceil(share * sizes[0])),
    );
  }
  expect((await within(1)).variant.rules.map(formatRule)).toEqual(["all=keep"]);
  await expect(within(0.25)).rejects.toThrow("no plan fits");
  const { stdout } = await titan([
    "quantize",
    model,
    "--fit",
    "--dry-run",
    "--memory",
    "40%",
    "--local-workers",
    1,
    "--worker-memory",
    "50%",
    "--json",
  ]);
  expect(JSON.parse(stdout).expert_bytes / sizes[0]).toSatisfy((share) => share > 0.5 && share < 0.9);
});

test("the bytes do not depend on the threads", async () => {
  const source = await open(model);
  const [one, many] = await Promise.all([1, 11].map((threads) => written(source, ["all=q4_0"], { threads })));
  expect(readFileSync(one.layout.files[0].path).equals(readFileSync(many.layout.files[0].path))).toBe(true);
});

test("an interrupted run leaves nothing", async () => {
  const [source, controller, place] = [await open(model), new AbortController(), scratchDir()];
  const options = { signal: controller.signal, onProgress: () => controller.abort() };
  await expect(
    writeVariant(source, applyPlan(source, [parseRule("all=q4_0")]), join(place, "x.gguf"), options),
  ).rejects.toThrow();
  expect(readdirSync(place)).toEqual([]);
});

test("a plan that matches no tensor, and an output that is the input, are refused by name", async () => {
  const plan = join(folder, "deep.yaml");
  writeFileSync(plan, "rules:\n  - { tensors: experts, layers: 40-47, type: q4_k }\n");
  const refusal = (message) => ({ code: 2, stdout: "", stderr: expect.stringContaining(message) });
  expect(await titan(["quantize", model, "--plan", plan, "--dry-run"])).toMatchObject(
    refusal(`experts:40-47=q4_k of the plan ${plan} matches no tensor`),
  );
  const own = await generatedModel("qwen3moe", { folder: scratchDir() });
  expect(await titan(["quantize", own, "--type", "q4_0", "-o", own])).toMatchObject(refusal("is an input"));
  expect(() => parseRule("routers=q4_0")).toThrow("routers stay precise");
  expect(() => parseRule("experts:5-2=q4_0")).toThrow("not a range");
  expect(() => parseRule("experts=q4")).toThrow("not a type");
});
