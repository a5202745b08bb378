// The process behind `Preparer`. Its first message is a `Setup`, and each further one a `Task`.
import { on } from "node:events";
import { type ErrorCode, toTitanError } from "../../../core/errors.js";
import { GiB } from "../../../core/units.js";
import type { ModelLayout } from "../../../models/layout.js";
import { withProbe } from "../../inference/model-file.js";
import { type PrepareSettings, prepare } from "./prepare.js";
import type { Prepared } from "./task.js";

export interface Setup extends PrepareSettings {
  layout: ModelLayout;
}

export type Outcome =
  { prepared?: Prepared } | { error: { code: ErrorCode; message: string; hint?: string | undefined } };

/** Some schemas make llama.cpp allocate without end. It does so on another thread, so a timer can see it. */
const MAX_RSS_BYTES = 1.5 * GiB;
const WATCH_MS = 50;

/** An ordinary exit would wait for that thread. */
const die = (): boolean => process.kill(process.pid, "SIGKILL");
const tell = (outcome: Outcome): unknown => process.send?.(outcome);

function tellFailure(thrown: unknown): void {
  const { code, message, hint } = toTitanError(thrown);
  tell({ error: { code, message, hint } });
}

process.on("disconnect", die);
// A service manager signals the whole group, and the server needs this process while it drains.
process.on("SIGTERM", () => {});
const messages = on(process, "message");
const [setup] = (await messages.next()).value as [Setup];
await withProbe(setup.layout, { backend: "cpu" }, async (vocabulary) => {
  tell({});
  for await (const [task] of messages) {
    const watch = setInterval(() => process.memoryUsage.rss() > MAX_RSS_BYTES && die(), WATCH_MS);
    await prepare(vocabulary, task, setup).then((prepared) => tell({ prepared }), tellFailure);
    clearInterval(watch);
  }
}).catch(tellFailure);
