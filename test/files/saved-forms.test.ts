import { writeFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { loadClusterConfig, selectWorkers } from "../../coordinator/cluster/config.js";
import { jsonRecordsIn } from "../../core/json-records.js";
import { loadWorkload } from "../../lab/common/workload.js";
import { documentsOf, openCorpora } from "../../lab/quality/corpus.js";
import { loadTasks } from "../../lab/quality/tasks.js";
import { scratchDir } from "../support/scratch.js";

function saved(name, content) {
  const path = join(scratchDir(), name);
  writeFileSync(path, content);
  return path;
}

const TEXTS = ['A café, "quoted" {,}', "// no comment \\"];
const lines = (records) => records.map((record) => JSON.stringify(record)).join("\n");
const pretty = (value) => JSON.stringify(value, null, 2);

const FORMS = {
  "JSON Lines": lines,
  "a code fence": (records) => `\`\`\`json\n${lines(records)}\n\`\`\`\n`,
  comments: (records) => `// mine\n# also mine\n${lines(records)}`,
  "commas after records": (records) => `${lines(records).replaceAll("\n", ",\n")},`,
  "commas after the last field": (records) => lines(records).replace(/\}$/gm, ",}"),
  "an array on one line": (records) => JSON.stringify(records),
  "an indented array": pretty,
  "a fenced array with trailing commas": (records) => `\`\`\`\n${pretty(records).replace(/(["}])$/gm, "$1,")}\n\`\`\``,
  "indented objects, as jq prints them": (records) => records.map(pretty).join("\n"),
  "UTF-16 with CRLF": (records) => Buffer.from(`\uFEFF${pretty(records).replaceAll("\n", "\r\n")}`, "utf16le"),
};

const READERS = {
  prompts: async (path) => (await loadWorkload(path)).prompts.map(({ input }) => input),
  tasks: async (path) => (await loadTasks(path)).map(({ question }) => question),
  corpus: async (path) => {
    const [corpus] = await openCorpora([path]);
    const documents = [];
    for await (const document of documentsOf(corpus)) documents.push(document);
    return corpus.form === "lines" && documents;
  },
};

describe.each(Object.entries(READERS))("a file of %s", (_, read) => {
  const records = TEXTS.map((text) => ({ text, question: text, answer: "4" }));

  test.each(Object.entries(FORMS))("is read from %s", async (_, write) => {
    for (const name of ["a.jsonl", "a.txt"]) expect(await read(saved(name, write(records)))).toEqual(TEXTS);
  });

  test("may be a list in a .json file", async () => {
    expect(await read(saved("a.json", pretty(records)))).toEqual(TEXTS);
  });

  test.each(['{"text": "b"\n{"text": "c"}', '{"text": "b}', '{"n": 1 2}', "{,}x", '[\n[\n"a"\n]\n]'])(
    "names the line of %j",
    async (broken) => {
      await expect(read(saved("a.jsonl", `${lines(records)}\n${broken}`))).rejects.toThrow(
        /line [34]: (not |no prompt|a field)/,
      );
    },
  );

  test("is refused as rich text", async () => {
    await expect(read(saved("a.txt", "{\\rtf1\\ansi\nHello}"))).rejects.toThrow(/a.txt is rich text/);
  });
});

test("any records are read back, however they are indented", () => {
  const records = fc.array(fc.record({ value: fc.jsonValue() }), { minLength: 1 });
  const property = fc.property(records, fc.constantFrom(0, 1, "\t"), (list, indent) => {
    const text = JSON.stringify(list, null, indent);
    expect([...jsonRecordsIn(text)].map(({ value }) => value)).toEqual(JSON.parse(text));
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});

test("prompts lose the spaces at their ends, and a line of turns or messages stays one prompt", async () => {
  expect(await READERS.prompts(saved("a.txt", "  Why? \t\n# Title\n[1] And?\n"))).toEqual([
    "  Why?",
    "# Title",
    "[1] And?",
  ]);
  const hello = [{ role: "user", content: "Hi" }];
  expect(await READERS.prompts(saved("a.jsonl", lines([["Hi", "More"], hello])))).toEqual([hello, hello]);
  for (const write of [pretty, JSON.stringify]) {
    expect(await READERS.prompts(saved("a.json", write(["a", "b"])))).toEqual(["a", "b"]);
  }
});

test("a cluster file may have JSON comments, decomposed accents and full-width letters", async () => {
  const worker = { name: "Zoë".normalize("NFD"), backend: "ｃｐｕ", machine: { memory: "8 GB" } };
  const config = await loadClusterConfig(
    saved("c.json", `// lab\n${pretty({ workers: [worker] }).replace("[", "[\n // one")}`),
  );
  expect(selectWorkers(config, ["zoë"])).toMatchObject([{ host: "Zoë", backend: "cpu" }]);
});
