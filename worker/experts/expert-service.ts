import type { ExpertServiceHandlers } from "../../proto/services.js";
import type { ExpertActivity, WorkerContext } from "../context.js";
import { ExpertStream } from "./expert-stream.js";
import { Holds } from "./holds.js";

export function expertService(context: WorkerContext): {
  handlers: ExpertServiceHandlers;
  activity: () => ExpertActivity;
  freeUnused: () => Promise<void>;
} {
  const holds = new Holds(context);
  // Every stream listens for a drain.
  context.drain.setMaxListeners(0).on("change", (draining) => draining && holds.endUnused());
  return {
    handlers: { Serve: (call) => new ExpertStream(call, context, holds) },
    activity: () => holds.activity(),
    freeUnused: () => holds.endUnused(),
  };
}
