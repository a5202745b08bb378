import { copyFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { architectureMetadata } from "../../models/generated/random-model.js";
import { meta } from "../../models/gguf/metadata.js";
import { readHeader } from "../../models/gguf/reader.js";
import { fileSource } from "../../models/gguf/source.js";
import { partPaths } from "../../models/gguf/split.js";
import { layoutFromParts, layoutFromTensors, readLayout } from "../../models/read-layout.js";
import { generatedModel } from "../support/generated-models.js";
import { scratchDir } from "../support/scratch.js";

const EXPERTS = { "ffn_up_exps.weight": [8, 6, 4], "ffn_down_exps.weight": [6, 8, 4] };

/** A model of two like blocks, all f32. */
function layoutOf(keys = {}, block = EXPERTS, architecture = "test") {
  const common = { block_count: 2, context_length: 64, embedding_length: 8, expert_count: 4, expert_used_count: 2 };
  const tensors = [0, 1].flatMap((layer) =>
    Object.entries(block).map(([name, shape]) => ({ name: `blk.${layer}.${name}`, type: 0, shape })),
  );
  return layoutFromTensors(architectureMetadata(architecture, { ...common, ...keys }), tensors);
}

describe("a layout", () => {
  test("has biases and scales as parts, and look-alikes as dense", () => {
    const layout = layoutOf(
      { expert_used_count: [1, 3] },
      {
        ...EXPERTS,
        "ffn_up_exps.bias": [6, 4],
        "ffn_down_exps.scale": [4],
        "ffn_down_exps.input_scale": [4],
        "ffn_norm_exps.weight": [8],
        "ffn_up_chexps.weight": [8, 2, 2],
        "ffn_up_shexp.weight": [8, 6],
      },
    );
    expect(layout.layers[1].parts).toMatchObject([
      { name: "blk.1.ffn_down_exps.scale", columns: 1, rows: 1, bytes: 4 },
      { name: "blk.1.ffn_down_exps.weight", columns: 6, rows: 8, bytes: 192 },
      { name: "blk.1.ffn_up_exps.bias", columns: 6, rows: 1, bytes: 24 },
      { name: "blk.1.ffn_up_exps.weight", columns: 8, rows: 6, bytes: 192 },
    ]);
    expect(layout).toMatchObject({ width: 8, expertBytes: 2 * 4 * 412, denseBytes: 2 * 4 * (4 + 8 + 32 + 48) });
    expect(layout.layers.map((layer) => layer.expertsUsed)).toEqual([1, 3]);
  });

  test("tells the embedding table from the output matrix", async () => {
    const tableBytes = 320 * 128 * 2;
    const layout = await readLayout(await generatedModel("olmoe", { layers: 2 }));
    expect(layout).toMatchObject({ inputOnlyBytes: tableBytes, outputBytes: tableBytes });
    expect(layout.blockDenseBytes).toEqual(Array(2).fill((layout.denseBytes - 2 * tableBytes - 128 * 4) / 2));
  });

  test("of a dense model has no layers of experts", async () => {
    const layout = await readLayout(await generatedModel("dense", { layers: 2, denseType: "q8_0" }));
    expect(layout).toMatchObject({ layers: [], expertBytes: 0, width: 128, blockCount: 2, denseType: 8 });
  });

  test.each([
    ["gemma4", 0, 8000],
    ["gemma3n", 8000, undefined],
  ])("of %s counts the per-layer table as dense only if llama.cpp must load it", (architecture, denseBytes, table) => {
    const keys = { block_count: 1, context_length: 64, embedding_length: 8 };
    const tensors = [{ name: "per_layer_token_embd.weight", type: 0, shape: [20, 100] }];
    const layout = layoutFromTensors(architectureMetadata(architecture, keys), tensors);
    expect([layout.denseBytes, layout.inputOnlyBytes, layout.tableBytes]).toEqual([denseBytes, denseBytes, table]);
  });

  test("is refused for a draft head, and for a model that does not generate", () => {
    const dense = { "ffn_up.weight": [8, 6] };
    expect(() => layoutOf({}, dense, "eagle3")).toThrow("is a draft head, not a language model");
    expect(() => layoutOf({ block_count: 3, nextn_predict_layers: 1 }, {}, "qwen35")).toThrow("is a draft head");
    for (const name of ["modern-bert", "gemma-embedding2", "llama-embed", "t5", "llada"]) {
      expect(() => layoutOf({}, dense, name)).toThrow(`${name} models do not generate`);
    }
    expect(layoutOf({}, dense, "pangu-embedded").blockCount).toBe(2);
  });

  test("leaves out blocks that only predict further tokens", () => {
    expect(layoutOf({ nextn_predict_layers: 1 })).toMatchObject({
      blockCount: 1,
      denseBytes: 0,
      layers: [{ index: 0 }],
    });
    expect(layoutOf({ nextn_predict_layers: 1 }, EXPERTS, "deepseek4").layers).toHaveLength(2);
  });

  test.each([
    ["full heads", {}, 2 * 4 * (2 + 2)],
    ["grouped heads", { "attention.head_count_kv": 2, "attention.key_length": 16 }, 2 * 2 * (16 + 2)],
    ["heads by layer", { "attention.head_count_kv": [0, 1] }, 2 + 2],
    ["latent attention", { "attention.key_length": 576, "attention.key_length_mla": 192 }, 2 * 576],
    ["linear layers", { full_attention_interval: 2 }, 4 * (2 + 2)],
    ["a shared cache", { "attention.shared_kv_layers": 1 }, 4 * (2 + 2)],
  ])("estimates the KV cache with %s", (_, keys, values) => {
    expect(layoutOf({ "attention.head_count": 4, ...keys }).kvBytesPerToken).toBe(2 * values);
  });

  test("has types by layer and part, and the router", async () => {
    const expertType = (layer, part) => (layer === 2 && part === "down" ? "q4_0" : "q8_0");
    const { layers } = await readLayout(await generatedModel("glm4moe", { expertType }));
    expect(layers.map(({ index, bytesPerExpert }) => [index, bytesPerExpert])).toEqual([
      [1, 3 * 8704],
      [2, 2 * 8704 + 4608],
      [3, 3 * 8704],
    ]);
    expect(layers[0].router).toMatchObject({ weights: { columns: 128, rows: 16 }, selectionBias: { columns: 16 } });
  });

  test("is known before the file is written", async () => {
    const path = await generatedModel("gpt-oss");
    const { metadata, tensors } = await readHeader(await fileSource(path));
    expect(layoutFromTensors(metadata, tensors, path)).toEqual(await readLayout(path));
  });

  test.each([
    ["ffn_up_exps.weight has the shape 8 x 5 x 4, but", {}, { ...EXPERTS, "ffn_up_exps.weight": [8, 5, 4] }],
    ["need 12 x 4", {}, { ...EXPERTS, "ffn_gate_up_exps.bias": [6, 4] }],
    ["but 5 experts", { expert_count: 5 }, EXPERTS],
    ["use 5 of 4 experts", { expert_used_count: 5 }, EXPERTS],
    ["lacks blk.0.ffn_down_exps.weight", {}, { "ffn_up_exps.weight": [8, 6, 4] }],
    ["test.block_count is 1000000000", { block_count: 1e9 }, EXPERTS],
    ["test.context_length is missing", { context_length: meta.string("long") }, EXPERTS],
    ["obsolete layout", {}, { "ffn_up.0.weight": [8, 6] }],
  ])("is refused: %s", (message, keys, block) => {
    expect(() => layoutOf(keys, block)).toThrow(message);
  });
});

describe("a split model", () => {
  const split = async (options) => partPaths(await generatedModel("olmoe", { layers: 2, parts: 3, ...options }));

  test.each([false, true])("reads alike from any part (empty first part: %s)", async (emptyFirstPart) => {
    const paths = await split({ emptyFirstPart });
    const layout = await layoutFromParts(await Promise.all(paths.map(fileSource)));
    for (const path of paths) expect(await readLayout(path)).toEqual(layout);
    const { denseBytes, expertBytes } = await readLayout(await generatedModel("olmoe", { layers: 2 }));
    expect(layout).toMatchObject({ denseBytes, expertBytes, files: paths.map((path) => ({ path })) });
  });

  test("names a part that is renamed, foreign, misplaced, cut or missing", async () => {
    const folder = scratchDir();
    const [first, second, third] = await split({ folder });
    copyFileSync(first, join(folder, "renamed.gguf"));
    await expect(readLayout(join(folder, "renamed.gguf"))).rejects.toThrow("is part 1 of 3 of a model, but its name");
    copyFileSync((await split({ layers: 1 }))[1], second);
    await expect(readLayout(first)).rejects.toThrow(`${second} is part of a model with 15 tensors, not 27`);
    copyFileSync(third, second);
    await expect(readLayout(first)).rejects.toThrow(`${second} is part 3 of 3 of a model, not part 2 of 3`);
    truncateSync(second, 20_000);
    await expect(readLayout(first)).rejects.toThrow(`${second} is truncated: it has 20000 bytes`);
    rmSync(second);
    await expect(readLayout(third)).rejects.toThrow(`part 2 of 3 of the model is missing: ${second}`);
  });
});

test("what is not a model is refused as bad input, with a next step", async () => {
  const folder = scratchDir();
  writeFileSync(join(folder, "empty"), "");
  writeFileSync(join(folder, "text"), "hello");
  const cases = [
    [join(folder, "absent"), "does not exist", "path"],
    [folder, "is a folder", "titan import"],
    [join(folder, "empty"), "it is empty", "again"],
    [join(folder, "text"), "is not a GGUF file", ".gguf"],
  ];
  for (const [path, message, hint] of cases) {
    const expected = { exitCode: 2, message: expect.stringContaining(message), hint: expect.stringContaining(hint) };
    await expect(readLayout(path)).rejects.toMatchObject(expected);
  }
});
