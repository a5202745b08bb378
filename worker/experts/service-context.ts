import type { Clock } from "../../core/clock.js";
import type { Addon } from "../../native/addon.js";
import type { PromptDisk } from "../../native/prompt-folder.js";
import type { WorkerContext } from "../context.js";
import type { dialHop } from "../peers/hand-over.js";

/** The expert service takes its time, its engines and its prompt cache from here, so that the simulation can bring its own. */
export interface ServiceContext extends WorkerContext {
  clock: Clock;
  dialHop: typeof dialHop;
  native: Pick<Addon, "createEngine" | "createShare" | "loadProbe">;
  openPromptDisk(limitBytes: number, diskLimitBytes: number): PromptDisk;
}
