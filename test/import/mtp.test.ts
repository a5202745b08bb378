// transformers and mlx-lm drop these families' MTP layers, so there are no logits to compare with. Each test gives a
// checkpoint an MTP layer that repeats one of its other layers, whose tensors the reference tests have checked.
import { join } from "node:path";
import { expect, test } from "vitest";
import { readLayout } from "../../models/read-layout.js";
import { logitsOf } from "../support/logits.js";
import { bitsOf } from "../support/sharding.js";
import { copyOf, fixture, floats, imported, readSafetensors, writeSafetensors } from "./checkpoints.js";

const WIDTH = 64;
const LAYERS = "model.language_model.layers";

/** `copies` maps a prefix of names to the prefix of their copies. `added` has the shapes of tensors of new values. */
function withMtp(name, copies: Record<string, string>, added: Record<string, number[]>) {
  const folder = copyOf(name);
  const { header, data } = readSafetensors(join(folder, "model.safetensors"));
  for (const [from, to] of Object.entries(copies)) {
    for (const key of Object.keys(header).filter(
      (stored) => stored.startsWith(from) && !/\.hc_(attn|ffn)_/.test(stored),
    )) {
      header[key.replace(from, to)] = header[key];
    }
  }
  const values = Object.values(added).map((shape, place) =>
    Array.from({ length: shape.reduce((a, b) => a * b) }, (_, at) => place + at / 2 ** 14),
  );
  let end = data.length;
  for (const [place, [key, shape]] of Object.entries(added).entries()) {
    header[key] = { dtype: "F32", shape, data_offsets: [end, end + 4 * values[place].length] };
    end += 4 * values[place].length;
  }
  const more = new Uint8Array(Float32Array.from(values.flat()).buffer);
  writeSafetensors(join(folder, "model.safetensors"), header, Buffer.concat([data, more]));
  return { folder, values };
}

/** Checks all that the families share. Returns the values of the tensors that only the MTP layer has. */
async function importedMtp(name, folder, repeated) {
  const [plain, { path, keys, tensors }] = [await imported(fixture(name), "f32"), await imported(folder, "f32")];
  const { architecture, blockCount } = await readLayout(path);
  const counts = [keys[`${architecture}.block_count`], keys[`${architecture}.nextn_predict_layers`]];
  expect(counts).toEqual([blockCount + 1, 1]);
  expect(plain.keys[`${architecture}.block_count`]).toBe(blockCount);
  const block = (index, pattern) =>
    Object.fromEntries(
      Object.keys(tensors)
        .filter((key) => key.startsWith(`blk.${index}.`) && pattern.test(key))
        .map((key) => [key.replace(/^blk\.\d+\.(nextn\.)?|\.weight$/g, ""), floats(tensors[key])]),
    );
  const shared = /^(?!.*(nextn|_fn|_base|_scale)\b)/;
  expect(Object.keys(block(blockCount, shared))).toContain("ffn_down_exps");
  expect(block(blockCount, shared)).toEqual(block(repeated, shared));
  const bits = async (model) => bitsOf(await logitsOf(model, [5, 6, 7], { ctx: 256, threads: 1 }));
  expect(await bits(path)).toBe(await bits(plain.path));
  return { own: block(blockCount, /nextn/), tensors };
}

const plusOne = (values) => values.map((value) => value + 1);

test.each([
  ["qwen3_5-moe", LAYERS, "mtp", plusOne],
  ["qwen3_5-moe-mlx-4bit", "language_model.model.layers", "language_model.mtp", (values) => values],
])("the MTP layer of %s becomes its last block", async (name, layers, mtp, norm) => {
  const { folder, values } = withMtp(
    name,
    { [`${layers}.1.`]: `${mtp}.layers.0.` },
    {
      [`${mtp}.fc.weight`]: [WIDTH, 2 * WIDTH],
      [`${mtp}.pre_fc_norm_embedding.weight`]: [WIDTH],
      [`${mtp}.pre_fc_norm_hidden.weight`]: [WIDTH],
      [`${mtp}.norm.weight`]: [WIDTH],
    },
  );
  const [enorm, hnorm, shared_head_norm] = values.slice(1).map(norm);
  expect((await importedMtp(name, folder, 1)).own).toEqual({ eh_proj: values[0], enorm, hnorm, shared_head_norm });
});

test("the MTP layer of GLM-5.3-Flash becomes its last block", async () => {
  const { folder, values } = withMtp(
    "glm5-next-fp8",
    { [`${LAYERS}.3.`]: `${LAYERS}.4.` },
    {
      [`${LAYERS}.4.eh_proj.weight`]: [WIDTH, 2 * WIDTH],
      [`${LAYERS}.4.enorm.weight`]: [WIDTH],
      [`${LAYERS}.4.hnorm.weight`]: [WIDTH],
      [`${LAYERS}.4.shared_head.norm.weight`]: [WIDTH],
    },
  );
  const [eh_proj, enorm, hnorm, shared_head_norm] = values;
  expect((await importedMtp("glm5-next-fp8", folder, 3)).own).toEqual({ eh_proj, enorm, hnorm, shared_head_norm });
});

test("the MTP layer of Qwen3.8-Flash-Next becomes its last block, with its two inputs' matrices side by side", async () => {
  const copies = {
    [`${LAYERS}.2.`]: "mtp.layers.0.",
    "model.language_model.hyper_connection_mixer.": "mtp.hyper_connection_mixer.",
  };
  const { folder, values } = withMtp("qwen4-exp", copies, {
    "mtp.fc_embedding.weight": [WIDTH, WIDTH],
    "mtp.fc_hidden.weight": [WIDTH, WIDTH],
    "mtp.pre_fc_norm_embedding.weight": [WIDTH],
    "mtp.pre_fc_norm_hidden.weight": [2 * WIDTH],
  });
  const { own, tensors } = await importedMtp("qwen4-exp", folder, 2);
  const rowOf = (row) => values.slice(0, 2).flatMap((half) => half.slice(row * WIDTH, (row + 1) * WIDTH));
  expect(own).toEqual({
    eh_proj: Array.from({ length: WIDTH }, (_, row) => rowOf(row)).flat(),
    enorm: plusOne(values[2]),
    hnorm: plusOne(values[3]),
    hc_head_norm: floats(tensors["output_hc_norm.weight"]),
    hc_head_down: floats(tensors["output_hc_down.weight"]),
    hc_head_up: floats(tensors["output_hc_up.weight"]),
  });
});
