// The process behind `Preparer`. It is asked to `open` the model once, and then to `prepare` each task.
import { answerCalls, die } from "../../../core/child.js";
import { GiB } from "../../../core/units.js";
import type { ModelLayout } from "../../../models/layout.js";
import type { Vocabulary } from "../../../native/chat.js";
import { withProbe } from "../../inference/model-file.js";
import { type PrepareSettings, prepare } from "./prepare.js";
import type { Prepared, Task } from "./task.js";

export interface Setup extends PrepareSettings {
  layout: ModelLayout;
}

/** Some schemas make llama.cpp allocate without end. It does so on another thread, so a timer can see it. */
const MAX_RSS_BYTES = 1.5 * GiB;
const WATCH_MS = 50;

let opened: { vocabulary: Vocabulary; setup: Setup };

const calls = {
  open(setup: Setup): Promise<void> {
    return new Promise((resolve, reject) => {
      withProbe(setup.layout, { backend: "cpu" }, (vocabulary) => {
        opened = { vocabulary, setup };
        resolve();
        // The vocabulary stays open for as long as the process lives.
        return new Promise(() => {});
      }).catch(reject);
    });
  },
  prepare(task: Task): Promise<Prepared> {
    const watch = setInterval(() => process.memoryUsage.rss() > MAX_RSS_BYTES && die(), WATCH_MS);
    return prepare(opened.vocabulary, task, opened.setup).finally(() => clearInterval(watch));
  },
};
export type PrepareCalls = typeof calls;

// A service manager signals the whole group, and the server needs this process while it drains.
process.on("SIGTERM", () => {});
answerCalls(calls);
