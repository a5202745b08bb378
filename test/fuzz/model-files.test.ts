import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { importFolder, planFolder } from "../../models/import-folder.js";
import { layoutFromParts } from "../../models/read-layout.js";
import { copyOf } from "../import/checkpoints.js";
import { generatedModel } from "../support/generated-models.js";
import { scratchDir } from "../support/scratch.js";
import { fuzzFile } from "./files.js";
import { FUZZ_TIMEOUT_MS, fuzz } from "./fuzz.js";
import { mutateBytes, mutateJson } from "./mutate.js";
import { ggufMutation, sourceOf } from "./mutate-gguf.js";

function mutateSafetensors(random, file) {
  const end = 8 + file.readUInt32LE();
  if (random.below(8) === 0) return mutateBytes(random, file, end);
  const [text, change] = mutateJson(random, file.toString("utf8", 8, end));
  const length = Buffer.from(BigUint64Array.of(BigInt(Buffer.byteLength(text))).buffer);
  return [Buffer.concat([length, Buffer.from(text), file.subarray(end)]), change];
}

describe("a damaged model file is read or refused", { timeout: FUZZ_TIMEOUT_MS }, () => {
  test.each(["olmoe", "deepseek2"])("GGUF of %s", async (form) => {
    const file = readFileSync(await generatedModel(form));
    const sound = { header: file.subarray(0, 32_768), fileBytes: file.length };
    await fuzz(100, sound, await ggufMutation(sound), async ({ header, fileBytes }) => {
      const { width, denseBytes, expertBytes, kvBytesPerToken } = await layoutFromParts([sourceOf(header, fileBytes)]);
      const sizes = [width, denseBytes, expertBytes, kvBytesPerToken];
      expect(sizes.filter((size) => !(Number.isSafeInteger(size) && size >= 0))).toEqual([]);
    });
  });

  test("safetensors", async () => {
    const [folder, output] = [copyOf("granitemoe-mlx-4bit"), join(scratchDir(), "model.gguf")];
    await fuzzFile(40, join(folder, "model.safetensors"), mutateSafetensors, () => importFolder(folder, output), null);
  });

  test("SentencePiece", async () => {
    const folder = copyOf("mixtral");
    rmSync(join(folder, "tokenizer.json"));
    await fuzzFile(40, join(folder, "tokenizer.model"), mutateBytes, () => planFolder(folder, undefined), null);
  });

  test.each([
    ["tokenizer.json", "olmoe"],
    ["config.json", "qwen3-moe-fused-yarn"],
    ["config.json", "qwen2-moe-mlx-mixed"],
    ["model.safetensors.index.json", "olmoe"],
    ["tokenizer_config.json", "mixtral"],
  ])("%s of %s", async (name, checkpoint) => {
    const folder = copyOf(checkpoint);
    await fuzzFile(30, join(folder, name), mutateJson, () => planFolder(folder, undefined));
  });
});
