import type { LoadedModel } from "../../coordinator/inference/loaded-model.js";
import type { Usage } from "../../coordinator/inference/usage.js";
import { sum } from "../../core/statistics.js";
import type { Distribution } from "./distribution.js";
import { forceWindow } from "./forcing.js";
import type { Reference } from "./reference.js";
import { readReference, referenceBytes } from "./reference-file.js";
import { type Scores, scoreToken, Tally } from "./statistics.js";
import { answerAll } from "./subject.js";
import { scoreTasks, type TaskScores } from "./tasks.js";

/** Its own scores are those of all corpora together. */
export interface Quality extends Scores {
  corpora: ({ name: string } & Scores)[];
  tasks: TaskScores | null;
}

/** What the scored tokens cost when they were fed one at a time. */
export interface Decoding {
  tokensPerSec: number;
  missesPerToken: number;
  /** For each node. */
  diskBytesPerToken: number[];
}

/** Feeds the reference's own tokens to a model that `withSubject` has loaded. */
export async function measureQuality(
  model: LoadedModel,
  reference: Reference,
  label: string,
): Promise<{ quality: Quality; decoding: Decoding | undefined }> {
  const { signal, onProgress } = model.plan.options;
  const spent = { steps: 0, ms: 0, misses: 0, diskBytes: [] as number[] };
  const onStep = ({ stepMs, nodes }: Usage): void => {
    spent.steps++;
    spent.ms += stepMs;
    spent.misses += sum(nodes.map(({ misses }) => misses));
    spent.diskBytes = nodes.map(({ diskBytes }, node) => diskBytes + (spent.diskBytes[node] ?? 0));
  };
  const overall = new Tally();
  const corpora: Quality["corpora"] = [];
  for (const { name, path, shape } of reference.corpora) {
    const tally = new Tally();
    const progress = { label: `${label}, ${name}`, doneBytes: 0, totalBytes: referenceBytes(shape) };
    let done = 0;
    onProgress?.(progress);
    for await (const { tokens, distributions } of readReference(path, shape)) {
      for await (const own of forceWindow(model, tokens, { decode: reference.decode, signal, onStep })) {
        const score = scoreToken((await distributions.next()).value as Distribution, own);
        tally.add(score);
        overall.add(score);
      }
      onProgress?.({ ...progress, doneBytes: referenceBytes({ ...shape, windows: ++done }) });
    }
    corpora.push({ name, ...tally.scores() });
  }
  const replies = await answerAll(model, reference);
  const tasks = replies.length > 0 ? scoreTasks(reference.tasks, reference.replies, replies) : null;
  const decoding = {
    tokensPerSec: (1000 * spent.steps) / spent.ms,
    missesPerToken: spent.misses / spent.steps,
    diskBytesPerToken: spent.diskBytes.map((bytes) => bytes / spent.steps),
  };
  return { quality: { ...overall.scores(), corpora, tasks }, decoding: reference.decode ? decoding : undefined };
}
