import fc from "fast-check";
import { expect, test } from "vitest";
import { normalizing } from "../../coordinator/inference/model-file.js";
import { TextStream } from "../../coordinator/scheduling/text-stream.js";

test("however the bytes are split, the text is all that comes before the stop string", () => {
  const text = (constraints) => fc.string({ unit: fc.constantFrom("a", "b", "é", "語", "🙂"), ...constraints });
  const cuts = fc.array(fc.integer({ min: 1, max: 5 }), { minLength: 1 });
  const property = fc.property(
    text({ maxLength: 30 }),
    text({ minLength: 1, maxLength: 3 }),
    cuts,
    (whole, stop, sizes) => {
      const stream = new TextStream([stop, ""]);
      const bytes = Buffer.from(whole);
      const pieces = [];
      for (let at = 0; at < bytes.length; ) {
        const size = sizes[pieces.length % sizes.length];
        pieces.push(stream.push(bytes.subarray(at, at + size)));
        at += size;
      }
      expect(pieces.join("") + stream.end()).toBe(whole.split(stop)[0]);
      expect(stream.stopped).toBe(whole.includes(stop));
      expect(pieces.every((piece) => piece.isWellFormed())).toBe(true);
    },
  );
  fc.assert(property, { seed: 1, numRuns: 500 });
});

test("accents are composed only for a tokenizer that wants that", async () => {
  const seen = (composesAccents) =>
    normalizing({ composesAccents }, { tokenize: async (text) => text }).tokenize("cafe\u0301");
  expect([await seen(true), await seen(false)]).toEqual(["caf\u00e9", "cafe\u0301"]);
});
