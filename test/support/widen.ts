import { MiB } from "../../core/units.js";
import { halfBits, halfValue } from "../../models/generated/half.js";
import { ggmlType, tensorBytes } from "../../models/gguf/ggml-types.js";
import { readHeader } from "../../models/gguf/reader.js";
import { fileSource } from "../../models/gguf/source.js";
import { writeGguf } from "../../models/gguf/writer.js";

const COPY_BYTES = 8 * MiB;

/** Their blocks start with an f16 scale, and hold nothing else that depends on size. */
const SCALABLE_TYPES = ["q4_0", "q8_0"];

/** Which dimension of a tensor counts the experts' hidden units, if any. */
function hiddenAxis(name) {
  if (/ffn_(gate|up|gate_up)_exps\.weight$/.test(name)) return 1;
  return /ffn_down_exps\.weight$|ffn_(gate|up|gate_up)_exps\.bias$/.test(name) ? 0 : undefined;
}

/** Repeats each run of `runBytes` in place. */
function repeatRuns(data, runBytes, times) {
  const result = Buffer.allocUnsafe(data.length * times);
  for (let at = 0; at < data.length; at += runBytes) {
    result.fill(data.subarray(at, at + runBytes), at * times, (at + runBytes) * times);
  }
  return result;
}

function widenExpert({ name, type, shape }, data, times) {
  if (!name.includes("ffn_down")) return repeatRuns(data, data.length / (name.includes("gate_up") ? 2 : 1), times);
  for (let at = 0; at < data.length; at += ggmlType(type).blockBytes) {
    data.writeUInt16LE(halfBits(halfValue(data.readUInt16LE(at)) / times), at);
  }
  return repeatRuns(data, tensorBytes(type, [shape[0]]), times);
}

function widenMetadata(metadata, tensors, times) {
  const key = (name) => `${metadata["general.architecture"].value}.${name}feed_forward_length`;
  const has = (part) => tensors.some(({ name }) => name.includes(part));
  // Some architectures size their experts by the dense key, so it grows too unless a dense layer needs it.
  const keys = [key("expert_"), ...(has("ffn_up.") ? [] : [key("")])].filter((name) => name in metadata);
  if (keys.length === 0 || (has("ffn_up_shexp") && !(key("expert_shared_") in metadata))) {
    throw new Error("cannot widen: the size of a dense layer or a shared expert is tied to the routed experts'");
  }
  const { "general.alignment": _, ...widened } = metadata;
  for (const name of keys) {
    const { type, value } = metadata[name];
    widened[name] = { type, value: Array.isArray(value) ? value.map((n) => n * times) : value * times };
  }
  return widened;
}

/**
 * Writes a model whose experts are `times` as large, but that computes the same function and so routes the same way:
 * each hidden unit is repeated, and each copy gives its share of the output. Scales round to f16, which is exact
 * when `times` is a power of two, unless they become subnormal. Holds one expert in memory at a time.
 */
export async function widen(source: string, target: string, times: number): Promise<void> {
  if (!Number.isInteger(times) || times < 1) throw new Error(`cannot widen ${times} times`);
  const file = await fileSource(source);
  const { metadata, tensors } = await readHeader(file);
  if (Number(metadata["split.count"]?.value) > 1) throw new Error("cannot widen a split model");
  const downs = tensors.filter(({ name }) => name.endsWith("ffn_down_exps.weight"));
  if (downs.length === 0 || downs.some(({ type }) => !SCALABLE_TYPES.includes(ggmlType(type).name))) {
    throw new Error(`cannot widen ${source}: it needs ${SCALABLE_TYPES.join(" or ")} experts`);
  }
  const widened = tensors.map((original) => {
    const { name, type, shape } = original;
    return { name, type, original, shape: shape.map((n, axis) => (axis === hiddenAxis(name) ? n * times : n)) };
  });
  await writeGguf(target, widenMetadata(metadata, tensors, times), widened, async ({ original }, push) => {
    const { name, shape, offset, bytes } = original;
    const grows = hiddenAxis(name) !== undefined;
    const step = grows ? bytes / shape.at(-1) : COPY_BYTES;
    for (let done = 0; done < bytes; done += step) {
      const data = await file.read(offset + done, Math.min(step, bytes - done));
      await push(grows ? widenExpert(original, Buffer.from(data), times) : data);
    }
  });
}
