import { writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { withProbe } from "../../coordinator/inference/model-file.js";
import { klDivergence } from "../../lab/common/kl-divergence.js";
import { openCorpora } from "../../lab/quality/corpus.js";
import { timeFloorsMs } from "../../lab/quality/cost.js";
import { codedDivergence, encodeLogits } from "../../lab/quality/distribution.js";
import { parseFraction } from "../../lab/quality/floor.js";
import { Moments, Quantiles } from "../../lab/quality/statistics.js";
import { grade, loadTasks, scoreTasks } from "../../lab/quality/tasks.js";
import { windowsOf } from "../../lab/quality/windows.js";
import { readLayout } from "../../models/read-layout.js";
import { generatedModel } from "../support/generated-models.js";
import { scratchDir } from "../support/scratch.js";

const encode = (logits, actual = 0) => encodeLogits(logits, actual, new Uint16Array(logits.length));
const fileWith = (name, content) => {
  const path = join(scratchDir(), name);
  writeFileSync(path, content);
  return path;
};

describe("figures", () => {
  test("coded logits give the KL and NLL of the plain formulas, and exactly 0 against themselves", () => {
    const logits = fc.float32Array({ minLength: 50, maxLength: 50, min: -20, max: 20, noNaN: true });
    const property = fc.property(logits, logits, (first, second) => {
      const [p, q] = [encode(first, 7), encode(second)];
      const plain = klDivergence(first, second);
      expect(Math.abs(codedDivergence(p.codes, q.codes) - plain)).toBeLessThan(2e-3 + 1e-3 * plain);
      expect(codedDivergence(p.codes, p.codes)).toBe(0);
      expect(p.nll).toBeCloseTo(Math.log(first.reduce((sum, value) => sum + Math.exp(value), 0)) - first[7], 3);
      expect(first[p.top]).toBe(Math.max(...first) || first[p.top]);
    });
    fc.assert(property, { seed: 1 });
    expect(encode(Float32Array.of(1, Number.NaN, 0)).nll).toBeNaN();
    expect(encode(Float32Array.of(-Infinity, 0, 0), 1).nll).toBeCloseTo(Math.LN2);
  });

  test("quantiles are within 0.1% of the sorted values'", () => {
    const property = fc.property(
      fc.array(fc.double({ min: 1e-8, max: 60, noNaN: true }), { minLength: 1 }),
      (values) => {
        const quantiles = new Quantiles();
        for (const value of values) quantiles.add(value);
        values.sort((a, b) => a - b);
        for (const share of [0.5, 0.9, 0.99]) {
          const place = share * (values.length - 1);
          const exact = values[Math.floor(place)] * (1 - (place % 1)) + values[Math.ceil(place)] * (place % 1);
          expect(Math.abs(quantiles.at(share) / exact - 1)).toBeLessThan(1e-3);
        }
      },
    );
    fc.assert(property, { seed: 2, numRuns: 30 });
  });

  test("the standard error is the sample's", () => {
    const moments = new Moments();
    for (const value of [2, 4, 4, 4, 5, 5, 7, 9]) moments.add(value);
    expect([moments.mean, moments.standardError]).toEqual([5, expect.closeTo(Math.sqrt(32 / 7 / 8))]);
  });

  test("the time floor is the busiest memory or disk, at each node's best rate", () => {
    const node = (weightBytes, diskBytes, computeBytesPerSec) => ({
      name: "a",
      weightBytes,
      diskBytes,
      computeBytesPerSec,
      diskBytesPerSec: 1e9,
    });
    expect(timeFloorsMs([[node(4e8, 0, 2e10)], [node(2e8, 0, 1e10)], [node(2e8, 5e7, 1e10)]])).toEqual([20, 10, 50]);
  });

  test("shares", () => {
    expect(["95%", "0.95", " 95 % "].map((text) => parseFraction(text))).toEqual([0.95, 0.95, 0.95]);
    for (const text of ["95", "", "1.2.3", "-1%"]) expect(() => parseFraction(text)).toThrow("is not a share");
  });
});

describe("tasks", () => {
  test.each([
    ["Paris", "The capital is paris.", true],
    ["Paris", "Parisian", false],
    ["1200", "12 times 100 is 1,200.", true],
    ["4", "4 plus 10 is 14", false],
    ["3.5", "3.50", true],
    ["-3", "It is 3", false],
    ["B", "I think the answer is (B).", true],
    ["A", "A good choice is C", false],
    ["A", "A is right", true],
    ["北京", "首都是北京。", true],
    ["?", "a comma", false],
  ])("%s in %s: %s", (answer, reply, right) => {
    expect(grade({ question: "", answers: [answer] }, reply).right).toBe(right);
  });

  test("agreement counts the same wrong answer, and right ones in other words", async () => {
    const lines = [
      { question: "a", answer: 4 },
      { Question: "b", Answer: "work\n#### 7" },
      { question: "c", answers: ["x", "y"] },
      { question: "d", answer: "z" },
    ];
    const tasks = await loadTasks(
      fileWith("t.jsonl", `\uFEFF${lines.map((line) => JSON.stringify(line)).join("\r\n\r\n")}`),
    );
    const scores = scoreTasks(tasks, ["4", "It is 8.", "x", "z"], ["four: 4", "8", "y", "w"]);
    expect(scores).toEqual({ count: 4, accuracy: 0.5, reference_accuracy: 0.75, agreement: 0.75 });
    const pasted = ["```json", "# mine", ...lines.map((line) => `${JSON.stringify(line)},`), "```"].join("\n");
    for (const form of [pasted, JSON.stringify(lines, null, 2)]) {
      expect(await loadTasks(fileWith("t.json", form))).toEqual(tasks);
    }
    await expect(loadTasks(fileWith("t.jsonl", '{"question":"a","answer":1}\n{"question":"b"}'))).rejects.toThrow(
      "line 2",
    );
  });
});

describe("corpora", () => {
  const tokensOf = async (path, windowTokens) => {
    const [corpus] = await openCorpora([path]);
    return withProbe(await readLayout(await generatedModel("qwen3moe")), {}, async (probe) => {
      const windows = [];
      for await (const window of windowsOf(probe, corpus, { windowTokens })) windows.push(window);
      return { windows, probe: await probe.tokenize(TEXT), hash: corpus.hash };
    });
  };
  const TEXT = "In the café, there was a sign.\n\n  Another line\n".repeat(3000);

  test("read in pieces, in any encoding, a text has the tokens that it has whole", async () => {
    const windows = TEXT.replaceAll("\n", "\r\n");
    const forms = [TEXT, `\uFEFF${windows}`, Buffer.from(`\uFEFF${windows}`, "utf16le"), Buffer.from(TEXT, "latin1")];
    const results = await Promise.all(forms.map((form) => tokensOf(fileWith("c.txt", form), 1000)));
    const whole = results[0].probe;
    for (const result of results) {
      expect(result.windows.flat().join()).toBe(whole.slice(0, whole.length - (whole.length % 1000)).join());
      expect(result.hash).toBe(results[0].hash);
    }
  });

  test("conversations go through the chat template", async () => {
    const messages = [
      { role: "user", content: "hi" },
      { role: "assistant", content: "ho" },
    ];
    const { windows } = await tokensOf(fileWith("talk", JSON.stringify({ messages })), 512);
    expect(windows[0].filter((token) => token < 3)).toEqual([1, 2, 1]);
  });

  test.each([
    ["empty.txt", " \r\n", "empty.txt is empty"],
    ["blank.jsonl", '{"text": ""}', "blank.jsonl is empty"],
    ["short.txt", "Hi", "short.txt has 2 tokens"],
    ["image.txt", "PNG\0\0", "image.txt is not text"],
    ["broken.jsonl", '{"text": "a"}\n{"text"', "broken.jsonl, line 2: not a JSON object"],
  ])("%s is refused", async (name, content, message) => {
    await expect(tokensOf(fileWith(name, content), 512)).rejects.toThrow(message);
  });
});
