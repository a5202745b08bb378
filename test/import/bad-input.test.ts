import { readdirSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { TitanError } from "../../core/errors.js";
import { importFolder, planFolder } from "../../models/import-folder.js";
import { titan } from "../support/cli.js";
import { scratchDir } from "../support/scratch.js";
import { copyOf, editJson, editWeights, fixture, readJson } from "./checkpoints.js";

const json = (name, change) => (folder) => editJson(join(folder, name), change);
const config = (change) => json("config.json", change);
const textConfig = (change) => config(({ text_config }) => Object.assign(text_config, change));
const remove = (name) => (folder) => rmSync(join(folder, name));
const replace = (name, text) => (folder) => writeFileSync(join(folder, name), text);
const weights = (change) => (folder) => editWeights(folder, change);
const cut = (name, length) => (folder) => truncateSync(join(folder, name), length(statSync(join(folder, name)).size));

const MLX = "qwen3-moe-mlx-4bit";
const GLM = "glm5-next-fp8";
const FP8 = "model.language_model.layers.0.mlp.up_proj.weight";
const WEIGHTS = "model.safetensors";

const FAULTS = [
  [MLX, /has no config\.json/, remove("config.json")],
  [MLX, /config\.json is damaged: it is not JSON/, cut("config.json", () => 100)],
  [MLX, /config\.json is damaged: it is not JSON/, replace("config.json", "<!doctype html>")],
  [MLX, /config\.json is damaged: hidden_size/, config({ hidden_size: "wide" })],
  [MLX, /num_hidden_layers: Too big/, config({ num_hidden_layers: 1e9 })],
  [MLX, /num_experts_per_tok is 5, of 4 experts/, config({ num_experts_per_tok: 5 })],
  [MLX, /family is "deepseek_v3".*Use a GGUF/s, config({ model_type: "deepseek_v3" })],
  [MLX, /family is "gemma3".*Use a GGUF/s, replace("config.json", '{"model_type":"gemma3"}')],
  [MLX, /MLX's nvfp4 mode/, config({ quantization: { mode: "nvfp4" } })],
  [MLX, /norm_topk_prob is false/, config({ norm_topk_prob: false })],
  [MLX, /some of its layers are dense/, config({ mlp_only_layers: [0] })],
  [MLX, /RoPE scaling is longrope/, config({ rope_scaling: { rope_type: "longrope" } })],
  [MLX, /model\.layers\.2\.input_layernorm\.weight is missing/, config({ num_hidden_layers: 3 })],
  [MLX, /no place for the tensor model\.layers\.1\./, config({ num_hidden_layers: 1 })],
  [MLX, /has the shape 384 x 8, not 400 x 8/, config({ vocab_size: 400 })],
  [MLX, /has no model\.safetensors/, remove(WEIGHTS)],
  [MLX, /is truncated: .* tensor data/, cut(WEIGHTS, (size) => size - 1)],
  [MLX, /is truncated: .* header/, cut(WEIGHTS, () => 100)],
  [MLX, /does not start with a safetensors header/, cut(WEIGHTS, () => 0)],
  [MLX, /Git LFS pointer.*git lfs pull/s, replace(WEIGHTS, "version https://git-lfs.github.com/spec/v1\n")],
  [MLX, /not in MLX's affine, mxfp4 or mxfp8 mode/, weights((header) => delete header["lm_head.biases"])],
  [MLX, /lm_head\.weight .* cannot hold the value -?nan/, weights((_, bytesOf) => bytesOf("lm_head.scales").fill(255))],
  [MLX, /has no tokenizer\.json/, remove("tokenizer.json")],
  [MLX, /splits text in a way .*\(Whitespace\)/, json("tokenizer.json", { pre_tokenizer: { type: "Whitespace" } })],
  [MLX, /normalizer Lowercase/, json("tokenizer.json", { normalizer: { type: "Lowercase" } })],
  [
    MLX,
    /has 501 tokens, and its weights only 384/,
    json("tokenizer.json", ({ model }) => Object.assign(model.vocab, { far: 500 })),
  ],
  ["olmoe", /has no model-00002-of-00002\.safetensors/, remove("model-00002-of-00002.safetensors")],
  ["olmoe", /quantised with gptq/, config({ quantization_config: { quant_method: "gptq" } })],
  ["olmoe", /it sets clip_qkv/, config({ clip_qkv: 8 })],
  ["olmoe", /OLMoE only with as many key-value heads/, config({ num_key_value_heads: 1 })],
  ["qwen2-moe-f16", /Qwen2-MoE only with heads that add up/, config({ head_dim: 64 })],
  ["mixtral", /is of type F8_E5M2/, weights((header) => Object.assign(header["lm_head.weight"], { dtype: "F8_E5M2" }))],
  [GLM, /is of type F8_E4M3, not .* FP8 with block scales/, weights((header) => delete header[`${FP8}_scale_inv`])],
  [GLM, /no weight_block_size/, config({ quantization_config: { quant_method: "fp8" } })],
  [GLM, /up_proj\.weight .* cannot hold the value -?nan/, weights((_, bytesOf) => bytesOf(FP8).fill(255, 9, 10))],
  [GLM, /only with an hc_mult of 4/, textConfig({ hc_mult: 2 })],
  [GLM, /only with an index_kpool above 1 that divides/, textConfig({ index_kpool: 5 })],
  [GLM, /only with one group of experts/, textConfig({ n_group: 2 })],
  [GLM, /layer_types has 1 entries, for 4 layers/, textConfig({ layer_types: ["linear_attention"] })],
  ["gpt-oss", /only with a swiglu_limit of 7/, config({ swiglu_limit: 10 })],
  [
    "gpt-oss",
    /only with a sliding window in every other/,
    config({ layer_types: ["full_attention", "full_attention"] }),
  ],
  [
    "gpt-oss-mxfp4",
    /is not a number/,
    weights((_, bytesOf) => bytesOf("model.layers.1.mlp.experts.down_proj_scales").fill(255)),
  ],
  ["qwen3_5-moe", /only with linear_key_head_dim equal to/, textConfig({ linear_key_head_dim: 32 })],
  ["qwen4-exp", /only with n-grams in one layer/, textConfig({ ple_layer_ids: [1, 2] })],
  ["qwen4-exp", /only with sigmoid as its output_gate_type/, textConfig({ output_gate_type: null })],
  [
    "qwen4-exp",
    /not from MLX/,
    weights((header) =>
      Object.assign(header["model.language_model.layers.0.linear_attn.conv1d.weight"], { shape: [128, 4, 1] }),
    ),
  ],
];

test.each(FAULTS)("a spoilt %s is refused with %s, and the old output stays", async (name, message, spoil) => {
  const [folder, output] = [copyOf(name), scratchDir()];
  spoil(folder);
  writeFileSync(join(output, "model.gguf"), "earlier");
  const error = await importFolder(folder, join(output, "model.gguf")).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(TitanError);
  expect(`${error.message}\n${error.hint}`).toMatch(message);
  expect([error.exitCode, typeof error.hint]).toEqual([2, "string"]);
  expect(readdirSync(output).map((file) => readFileSync(join(output, file), "utf8"))).toEqual(["earlier"]);
});

const ODD_VALUE = fc.constantFrom(undefined, null, 0, -1, 3, 0.5, 1e300, true, "", "x", [], [null], [-1], {}, { a: 1 });

test("any value in any key of the small files gives a model or a clear error", async () => {
  const [folder, output] = [copyOf(MLX), join(scratchDir(), "model.gguf")];
  const places = ["config.json", "tokenizer.json", "tokenizer_config.json", "generation_config.json"].flatMap((file) =>
    Object.keys(readJson(join(folder, file))).map((key) => [file, key]),
  );
  const check = fc.asyncProperty(fc.constantFrom(...places), ODD_VALUE, async ([file, key], odd) => {
    editJson(join(folder, file), { [key]: odd });
    const error = await importFolder(folder, output).then(
      () => undefined,
      (thrown) => thrown,
    );
    writeFileSync(join(folder, file), readFileSync(fixture(MLX, file)));
    expect(error === undefined || error.exitCode === 2, error?.stack).toBe(true);
  });
  await fc.assert(check, { seed: 1, numRuns: 100 });
});

test.each([GLM, "qwen4-exp", "gpt-oss-mxfp4"])(
  "any value in any setting of %s gives a plan or a clear error",
  async (name) => {
    const folder = copyOf(name);
    const original = readJson(join(folder, "config.json"));
    const settings = original.text_config ?? original;
    const check = fc.asyncProperty(fc.constantFrom(...Object.keys(settings)), ODD_VALUE, async (key, odd) => {
      writeFileSync(
        join(folder, "config.json"),
        JSON.stringify({ ...original, text_config: { ...settings, [key]: odd } }),
      );
      const error = await planFolder(folder, undefined).then(
        () => undefined,
        (thrown) => thrown,
      );
      expect(error === undefined || error.exitCode === 2, error?.stack).toBe(true);
    });
    await fc.assert(check, { seed: 1, numRuns: 100 });
  },
);

test("an interrupted import leaves no file", async () => {
  const [output, controller] = [scratchDir(), new AbortController()];
  const onProgress = ({ doneBytes }) => doneBytes > 0 && controller.abort();
  const importing = importFolder(fixture(MLX), join(output, "model.gguf"), { onProgress, signal: controller.signal });
  await expect(importing).rejects.toMatchObject({ name: "AbortError" });
  expect(readdirSync(output)).toEqual([]);
});

test.concurrent.each([
  [/there is no folder/, () => ["nowhere", "-o", "a.gguf"]],
  [/Choose from f32/, (folder) => [folder, "-o", "a.gguf", "--type", "q7"]],
  [/is not quantised by MLX/, (folder) => [folder, "-o", "a.gguf", "--type", "mlx"]],
  [/has no MXFP4 weights/, (folder) => [folder, "-o", "a.gguf", "--type", "MXFP4"]],
  [/exists and is not a \.gguf file/, (folder) => [folder, "-o", join(folder, WEIGHTS)]],
])("titan import exits with 2 and says %s", async (message, argumentsFor) => {
  const { code, stdout, stderr } = await titan(["import", ...argumentsFor(copyOf("mixtral"))]);
  expect([code, stdout, stderr]).toEqual([2, "", expect.stringMatching(message)]);
  expect(stderr).not.toMatch(/^\s+at /m);
});
