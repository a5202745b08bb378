import { encodeHeader } from "../../models/gguf/encode-header.js";
import { readHeader } from "../../models/gguf/reader.js";
import { mutateBytes, mutateFields } from "./mutate.js";

/** A file of `bytes` that starts with `header`. The rest reads as zeros. */
export const sourceOf = (header, bytes) => ({
  path: "fuzzed.gguf",
  bytes,
  read: async (offset, length) => Buffer.concat([header.subarray(offset, offset + length)], length),
});

/** Gives a mutation of `{ header, fileBytes }` that mostly keeps the header well formed, with other values in it. */
export async function ggufMutation({ header, fileBytes }) {
  const { metadata, tensors } = await readHeader(sourceOf(header, fileBytes));
  const { "general.alignment": alignment, ...free } = metadata;
  const values = Object.fromEntries(Object.entries(free).map(([key, { value }]) => [key, value]));
  const described = tensors.map(({ name, type, shape }) => ({ name, type, shape }));
  return (random) => {
    while (random.below(5)) {
      const [changed, change] = mutateFields(random, { ...values, tensors: described });
      const entries = Object.entries(free).map(([key, { type }]) => [key, { type, value: changed[key] }]);
      try {
        return [
          encodeHeader({ ...Object.fromEntries(entries), "general.alignment": alignment }, changed.tensors),
          change,
        ];
      } catch {
        // The value does not fit its type, so no file can hold it.
      }
    }
    const [bytes, change] = mutateBytes(random, header);
    return [{ header: bytes, fileBytes }, change];
  };
}
