import { z } from "zod";
import { withProbe } from "../../coordinator/inference/model-file.js";
import { makePrompt } from "../../coordinator/inference/prompt.js";
import { JsonCache } from "../../core/json-cache.js";
import { log } from "../../core/log.js";
import { titanHome } from "../../core/paths.js";
import { sum } from "../../core/statistics.js";
import { formatBytes } from "../../core/units.js";
import { checkDiskSpace } from "../../models/disk-space.js";
import { hashOf, modelHash } from "../../models/hashes/model-identity.js";
import { addon } from "../../native/addon.js";
import type { Vocabulary } from "../../native/engine.js";
import { LLAMA_RELEASE } from "../../native/locations.js";
import type { Corpus } from "./corpus.js";
import { forceWindow } from "./forcing.js";
import {
  type ReferenceShape,
  referenceBytes,
  type ScoredWindow,
  storedShape,
  writeReference,
} from "./reference-file.js";
import { answerAll, type Exam, type Subject, withSubject } from "./subject.js";
import type { Task } from "./tasks.js";
import { type Windowing, windowsOf } from "./windows.js";

/** Enough for a sentence. Tasks that need working out need more. */
export const DEFAULT_ANSWER_TOKENS = 32;

/** What models are compared on. */
export interface Suite extends Windowing {
  corpora: Corpus[];
  decode: boolean;
  tasks?: Task[] | undefined;
  answerTokens?: number | undefined;
}

/** All that a variant is measured against. It is plain data, so it can go to another process. */
export interface Reference extends Exam {
  corpora: { name: string; path: string; shape: ReferenceShape }[];
  tasks: Task[];
  replies: string[];
  /** Whether all of it was on disk already. */
  stored: boolean;
}

const storedReplies = new JsonCache("replies", 1, z.array(z.string()));

/** On the exact wire the logits are the same wherever the experts are, so one reference serves every placement. */
async function keyOf({ layout, options }: Subject): Promise<unknown> {
  const { signal, onProgress, ...settings } = options;
  const exact = options.wire === "exact" && !options.routeBias && (options.cacheType ?? "f16") === "f16";
  const { backend } = addon().describeDevice(options.backend ?? "auto");
  return [LLAMA_RELEASE, await modelHash(layout, { signal, onProgress }), backend, exact || settings];
}

async function countWindows(
  vocabulary: Vocabulary,
  corpus: Corpus,
  suite: Suite,
  signal?: AbortSignal,
): Promise<ReferenceShape> {
  const shape = { windows: 0, windowTokens: 0, vocabularySize: vocabulary.vocabularySize() };
  for await (const window of windowsOf(vocabulary, corpus, suite)) {
    signal?.throwIfAborted();
    shape.windows++;
    shape.windowTokens = window.length;
  }
  return shape;
}

/** Finds the reference's logits and replies on disk. The model is loaded only for those that are missing. */
export async function prepareReference(subject: Subject, suite: Suite): Promise<Reference> {
  const { signal, onProgress } = subject.options;
  const { decode, tasks = [], answerTokens = DEFAULT_ANSWER_TOKENS } = suite;
  const { shapes, prompts } = await withProbe(subject.layout, subject.options, async (probe) => {
    const found = { shapes: [] as ReferenceShape[], prompts: [] as Exam["prompts"] };
    for (const corpus of suite.corpora) found.shapes.push(await countWindows(probe, corpus, suite, signal));
    for (const { question } of tasks)
      found.prompts.push(await makePrompt(probe, [{ role: "user", content: question }]));
    return found;
  });
  const key = await keyOf(subject);
  const corpora = suite.corpora.map((corpus, at) => {
    const shape = shapes[at] as ReferenceShape;
    const path = titanHome("references", `${hashOf([key, corpus.hash, corpus.form, shape, decode])}.logits`);
    return { name: corpus.name, path, shape, corpus };
  });
  const missing: typeof corpora = [];
  for (const part of corpora) if (!(await storedShape(part.path))) missing.push(part);
  const repliesKey = [key, hashOf(prompts), answerTokens];
  let replies = tasks.length > 0 ? await storedReplies.read(repliesKey) : [];
  const exam = { corpora, decode, prompts, answerTokens };
  if (missing.length === 0 && replies) return { ...exam, tasks, replies, stored: true };

  const folder = titanHome("references");
  const bytes = sum(missing.map(({ shape }) => referenceBytes(shape)));
  await checkDiskSpace([{ folder, bytes, remedy: "score less text with --windows, or set TITAN_HOME" }]);
  log.info(`Computing the reference. It is kept in ${folder} (${formatBytes(bytes)}).`);
  replies = await withSubject(subject, exam, async (model) => {
    for (const { corpus, path, shape } of missing) {
      async function* scored(): AsyncGenerator<ScoredWindow> {
        const label = `reference, ${corpus.name}`;
        const totalBytes = referenceBytes(shape);
        let done = 0;
        onProgress?.({ label, doneBytes: 0, totalBytes });
        for await (const tokens of windowsOf(model.engine, corpus, suite)) {
          yield { tokens, distributions: forceWindow(model, tokens, { decode, signal }) };
          onProgress?.({ label, doneBytes: referenceBytes({ ...shape, windows: ++done }), totalBytes });
        }
      }
      await writeReference(path, shape, scored());
    }
    return replies ?? answerAll(model, exam);
  });
  if (tasks.length > 0) await storedReplies.write(repliesKey, replies);
  return { ...exam, tasks, replies, stored: false };
}
