import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { halfValue } from "../../models/generated/half.js";
import { readLayout } from "../../models/read-layout.js";
import { generatedModel, MOE_FORMS } from "../support/generated-models.js";
import { scratchDir } from "../support/scratch.js";
import { widen } from "../support/widen.js";

/** Each expert of the first layer, as its parts with their bytes. */
async function expertsOf(path) {
  const { layers, files } = await readLayout(path);
  const data = files.map((file) => readFileSync(file.path));
  return Array.from({ length: layers[0].expertCount }, (_, e) =>
    layers[0].parts.map((part) => ({
      ...part,
      data: data[part.file].subarray(part.offset + e * part.bytes, part.offset + (e + 1) * part.bytes),
    })),
  );
}

const hashesOf = async (options) =>
  (await expertsOf(await generatedModel("qwen3moe", { layers: 1, folder: scratchDir(), ...options }))).map((parts) =>
    createHash("sha256").update(parts[0].data).digest("hex"),
  );

function valueAt({ type, data }, i) {
  if (type === 0) return data.readFloatLE(4 * i);
  const at = (i >> 5) * (type === 8 ? 34 : 18);
  const level = type === 8 ? data.readInt8(at + 2 + (i & 31)) : ((data[at + 2 + (i & 15)] >> ((i & 16) / 4)) & 15) - 8;
  return level * halfValue(data.readUInt16LE(at));
}

/** A gated expert's output for a fixed input, by the plain formula. */
function outputOf(parts) {
  const apply = (name, input) => {
    const [weight, bias] = ["weight", "bias"].map((kind) => parts.find((p) => p.name.endsWith(`${name}_exps.${kind}`)));
    return Array.from({ length: weight.rows }, (_, row) =>
      input.reduce((sum, x, i) => sum + x * valueAt(weight, row * weight.columns + i), bias ? valueAt(bias, row) : 0),
    );
  };
  const input = Array.from({ length: 128 }, (_, i) => Math.sin(i));
  const up = apply("ffn_up", input);
  const hidden = apply("gate", input).map((gate, i) => Math.max(0, gate) * up[i]);
  return apply("down", hidden);
}

test.each(MOE_FORMS)("%s has a layout", async (form) => {
  const layout = await readLayout(await generatedModel(form));
  expect(layout.layers.at(-1)).toMatchObject({ index: 3, expertCount: 16, expertsUsed: 4, router: {} });
  expect(layout.kvBytesPerToken).toBeGreaterThan(0);
});

test("weights depend on the seed, but not on how the file is cut or aligned", async () => {
  const plain = await hashesOf({});
  expect(await hashesOf({ parts: 3, emptyFirstPart: true, alignment: 32 })).toEqual(plain);
  expect(new Set([...plain, ...(await hashesOf({ seed: 2 }))]).size).toBe(32);
});

test("experts cut from the pool of a large model all differ", async () => {
  expect(new Set(await hashesOf({ experts: 600, expertType: "q4_0" })).size).toBe(600);
});

test.each([
  ["granitemoe", "q4_0", 4],
  ["gpt-oss", "q8_0", 3],
])("a widened %s expert of %s computes the same function", async (form, expertType, times) => {
  const source = await generatedModel(form, { expertType });
  const target = join(scratchDir(), "wide.gguf");
  await widen(source, target, times);
  const [narrow, wide] = [(await expertsOf(source))[5], (await expertsOf(target))[5]];
  expect(wide.at(-1).bytes).toBe(times * narrow.at(-1).bytes);
  expect(outputOf(wide)).toEqual(outputOf(narrow).map((value) => expect.closeTo(value, 2)));
});

test("widening refuses a model that it would break", async () => {
  const target = join(scratchDir(), "wide.gguf");
  await expect(widen(await generatedModel("olmoe", { expertType: "q5_1" }), target, 2)).rejects.toThrow("q4_0 or q8_0");
  await expect(widen(await generatedModel("deepseek2"), target, 2)).rejects.toThrow("shared expert");
});
