import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { ggmlType } from "../../models/gguf/ggml-types.js";
import { growthWarning } from "../../models/import/growth.js";
import { IMPORT_TYPES } from "../../models/import/weight-types.js";
import { planFolder } from "../../models/import-folder.js";
import { peekLayout } from "../../models/peek.js";
import { titan } from "../support/cli.js";
import { scratchDir } from "../support/scratch.js";
import { copyOf, editJson, editWeights, fixture, floats, imported, largestGap, readJson } from "./checkpoints.js";
import { OLMOE_7B, QWEN3_30B, writeFullSize } from "./full-size.js";

const typesOf = (tensors) =>
  Object.fromEntries(Object.values<{ name; type }>(tensors).map(({ name, type }) => [name, ggmlType(type).name]));

function half(bits) {
  const [exponent, fraction] = [(bits >> 10) & 31, bits & 1023];
  return (bits >> 15 ? -1 : 1) * (exponent ? 1024 + fraction : 2 * fraction) * 2 ** (exponent - 25);
}

/** The weights of a Q4_1 or Q5_1 tensor, decoded the slow way. */
function decodeAffine({ type, data }) {
  const { blockBytes, name } = ggmlType(type);
  return Array.from({ length: (32 * data.length) / blockBytes }, (_, i) => {
    const [block, j] = [(i >> 5) * blockBytes, i & 31];
    const low = (data[block + blockBytes - 16 + (j & 15)] >> (j < 16 ? 0 : 4)) & 15;
    const high = name === "q5_1" ? (data.readUInt32LE(block + 4) >>> j) & 1 : 0;
    return Math.fround((low + 16 * high) * half(data.readUInt16LE(block)) + half(data.readUInt16LE(block + 2)));
  });
}

describe("MLX weights", () => {
  test("get a type for each tensor, and routers stay f32", async () => {
    expect(typesOf((await imported(fixture("qwen2-moe-mlx-mixed"))).tensors)).toMatchObject({
      "blk.0.ffn_gate_exps.weight": "q4_1", // 2 bits
      "blk.0.ffn_up_exps.weight": "q4_1", // 3 bits, in groups of 32
      "blk.0.ffn_down_exps.weight": "q5_1",
      "blk.0.attn_q.weight": "q8_0", // 6 bits
      "blk.0.attn_v.weight": "q8_0",
      "blk.0.attn_output.weight": "f16", // not quantised
      "blk.0.ffn_gate_inp.weight": "f32",
      "blk.0.ffn_gate_inp_shexp.weight": "f32",
    });
  });

  test.each([
    "olmoe-mlx-4bit",
    "qwen3-moe-mlx-4bit",
    "qwen2-moe-mlx-mixed",
    "mixtral-mlx-mixed",
    "qwen3_5-moe-mlx-4bit",
    "glm5-next-mlx-4bit",
  ])("of up to 5 bits keep their exact values in %s", async (name) => {
    const [kept, plain] = [(await imported(fixture(name))).tensors, (await imported(fixture(name), "f32")).tensors];
    const affine = Object.entries(typesOf(kept)).filter(([, type]) => type === "q4_1" || type === "q5_1");
    expect(affine.filter(([tensor]) => tensor.includes("_exps")).length).toBeGreaterThanOrEqual(3);
    for (const [tensor] of affine) expect(largestGap(decodeAffine(kept[tensor]), floats(plain[tensor]))).toBe(0);
  });

  test("with bf16 scales too small for f16 are off by less than 5e-7", async () => {
    const folder = copyOf("olmoe-mlx-4bit");
    editWeights(folder, (_, bytesOf) => {
      for (const part of ["scales", "biases"]) {
        const bytes = bytesOf(`model.layers.0.mlp.switch_mlp.up_proj.${part}`);
        // Lowers each exponent by 16.
        for (let at = 0; at < bytes.length; at += 2) bytes.writeUInt16LE(bytes.readUInt16LE(at) - (16 << 7), at);
      }
    });
    const up = async (type?) => (await imported(folder, type)).tensors["blk.0.ffn_up_exps.weight"];
    const gap = largestGap(decodeAffine(await up()), floats(await up("f32")));
    expect(gap).toBeGreaterThan(0);
    expect(gap).toBeLessThan(5e-7);
  });

  test.each([
    ["OLMoE-1B-7B", OLMOE_7B, 3.9, 16],
    ["Qwen3-30B-A3B", QWEN3_30B, 17.2, 48],
  ])("at the size of %s are laid out from the headers alone", async (_, model, gigabytes, layers) => {
    const folder = scratchDir();
    expect(writeFullSize(folder, model) / 1e9).toBeCloseTo(gigabytes, 1);
    const layout = await peekLayout(folder);
    expect(layout.layers).toHaveLength(layers);
    expect(layout.layers.at(-1).parts.map(({ type }) => ggmlType(type).name)).toEqual(["q4_1", "q4_1", "q4_1"]);
  });
});

test.each([
  ["gpt-oss-mxfp4", "mxfp4", "q8_0"],
  ["gpt-oss-mlx-mxfp4", "mlx", "q4_1"],
])("the experts of %s stay MXFP4", async (name, conversion, others) => {
  const { plan, tensors } = await imported(fixture(name));
  expect(plan.conversion).toBe(conversion);
  expect(typesOf(tensors)).toMatchObject({
    "blk.1.ffn_up_exps.weight": "mxfp4",
    "blk.1.ffn_down_exps.weight": "mxfp4",
    "blk.1.attn_q.weight": others,
  });
});

test("FP8 blocks that overhang a matrix's edges scale the right weights", async () => {
  const folder = copyOf("glm5-next-fp8");
  const up = async () => floats((await imported(folder, "f32")).tensors["blk.0.ffn_up.weight"]);
  const [source, scales] = ["model.language_model.layers.0.mlp.up_proj.weight", [1, 2, 3, 4, 5, 6]];
  // A matrix of 64 by 64 has 3 by 2 blocks of 24 by 48. The other matrices get as many of their scales as they need.
  editJson(join(folder, "config.json"), (json) =>
    Object.assign(json.quantization_config, { weight_block_size: [24, 48] }),
  );
  editWeights(folder, (header, bytesOf) => {
    for (const name of Object.keys(header).filter((key) => key.endsWith("_scale_inv"))) {
      const [rows, columns] = header[name.replace("_scale_inv", "")].shape;
      const [shape, [start]] = [[Math.ceil(rows / 24), Math.ceil(columns / 48)], header[name].data_offsets];
      Object.assign(header[name], { shape, data_offsets: [start, start + 4 * shape[0] * shape[1]] });
    }
    bytesOf(source).fill(0xbc); // -1.5
    bytesOf(`${source}_scale_inv`).set(new Uint8Array(Float32Array.from(scales).buffer));
  });
  const blockOf = (at) => 2 * Math.floor(at / 64 / 24) + Math.floor((at % 64) / 48);
  expect(await up()).toEqual(Array.from({ length: 64 * 64 }, (_, at) => -1.5 * scales[blockOf(at)]));
});

test("an import that would grow the weights says by how much", async () => {
  const warningAt = async (bits, type?) => {
    const folder = scratchDir();
    writeFullSize(folder, OLMOE_7B, { bits, layers: 1 });
    return growthWarning(await planFolder(folder, type));
  };
  expect(await warningAt(2)).toMatch(/by 100%, from 195 MB to 391 MB\. A GGUF .* would be smaller/);
  expect(await warningAt(4)).toMatch(/by 11%/);
  expect([await warningAt(8), await warningAt(2, "q2_k")]).toEqual([undefined, undefined]);
});

test("every type applies to the experts, and leaves routers and norms f32", async () => {
  const folder = scratchDir();
  const sizes = {
    vocab_size: 384,
    hidden_size: 256,
    moe_intermediate_size: 256,
    num_attention_heads: 4,
    num_experts: 8,
  };
  writeFullSize(folder, { ...QWEN3_30B, config: { ...QWEN3_30B.config, ...sizes } }, { mlx: false, layers: 1 });
  for (const type of IMPORT_TYPES) {
    const { tensors, plan, file } = await imported(folder, type.toUpperCase());
    expect(file.length).toBe(plan.bytes);
    expect(typesOf(tensors)).toMatchObject({
      "blk.0.ffn_down_exps.weight": type,
      "blk.0.ffn_gate_inp.weight": "f32",
      "blk.0.attn_norm.weight": "f32",
      "output.weight": /f16|f32|q8_0/.test(type) ? type : "q6_k",
    });
  }
});

test("rows too short for a type's blocks get a near type", async () => {
  const types = typesOf((await imported(fixture("olmoe"), "Q4_K_M")).tensors);
  expect(types).toMatchObject({ "blk.0.ffn_up_exps.weight": "q5_0", "output.weight": "q8_0" });
});

test("a tensor of many chunks keeps its rows in order", async () => {
  const folder = scratchDir();
  const sizes = {
    vocab_size: 9000,
    hidden_size: 256,
    moe_intermediate_size: 32,
    num_attention_heads: 4,
    num_experts: 8,
  };
  writeFullSize(folder, { ...QWEN3_30B, config: { ...QWEN3_30B.config, ...sizes } }, { mlx: false, layers: 1 });
  let head;
  editWeights(folder, (_, bytesOf) => {
    head = bytesOf("lm_head.weight");
    for (let at = 0; at < head.length; at += 2) head.writeUInt16LE(0x3000 + (at % 4093), at);
  });
  expect((await imported(folder, "bf16")).tensors["output.weight"].data.equals(head)).toBe(true);
});

describe("the tokenizer", () => {
  test("brings its chat template and every token that ends an answer", async () => {
    const { keys } = await imported(fixture("qwen3-moe-mlx-4bit"));
    const text = (role) => keys["tokenizer.ggml.tokens"][keys[`tokenizer.ggml.${role}_token_id`]];
    expect([text("eos"), text("eot")]).toEqual(["<|turn_end|>", "<|text_end|>"]);
    expect(keys["tokenizer.chat_template"]).toBe(readFileSync(fixture("olmoe", "chat_template.jinja"), "utf8"));
    expect(keys["tokenizer.ggml.add_bos_token"]).toBe(false);
  });

  test("is read as transformers 4 saved it", async () => {
    const folder = copyOf("olmoe-mlx-4bit");
    const expected = await imported(folder);
    rmSync(join(folder, "chat_template.jinja"));
    editJson(join(folder, "tokenizer_config.json"), {
      chat_template: expected.keys["tokenizer.chat_template"],
      eos_token: { content: "<|turn_end|>", lstrip: false },
    });
    editJson(join(folder, "tokenizer.json"), (json) => {
      json.model.merges = json.model.merges.map((pair) => pair.join(" "));
      json.normalizer = { type: "NFC" };
      json.pre_tokenizer = json.pre_tokenizer.pretokenizers[0];
    });
    expect((await imported(folder)).keys).toEqual({ ...expected.keys, "tokenizer.ggml.normalizer.nfc": true });
  });
});

test("a byte order mark, CRLF, a stale index and macOS's side files change nothing", async () => {
  const folder = copyOf("qwen3-moe-mlx-4bit");
  const clean = await imported(folder);
  editJson(join(folder, "model.safetensors.index.json"), { weight_map: { a: "model-00001-of-00016.safetensors" } });
  for (const name of readdirSync(folder).filter((file) => file.endsWith(".json"))) {
    const path = join(folder, name);
    writeFileSync(path, `\uFEFF${JSON.stringify(readJson(path), null, "\t").replaceAll("\n", "\r\n")}\r\n`);
  }
  writeFileSync(join(folder, "._model.safetensors"), "side file");
  expect((await imported(folder)).file.equals(clean.file)).toBe(true);
});

test("titan import prints the file that it wrote", async () => {
  const path = join(scratchDir(), "new folder", "olmoe.gguf");
  const { code, stdout, stderr } = await titan(["import", fixture("olmoe"), "-o", path, "--type", "Q4_0", "--json"]);
  expect([code, stderr]).toEqual([0, expect.stringContaining("import olmoe: ")]);
  expect(JSON.parse(stdout)).toEqual({ name: "olmoe", type: "q4_0", path, bytes: readFileSync(path).length });
});
