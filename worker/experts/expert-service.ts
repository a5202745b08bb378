import type { ExpertServiceHandlers } from "../../proto/services.js";
import type { ExpertActivity } from "../context.js";
import { Reservations } from "./reservations.js";
import { ServeStream } from "./serve-stream.js";
import type { ServiceContext } from "./service-context.js";

export function expertService(context: ServiceContext): {
  handlers: ExpertServiceHandlers;
  activity: () => ExpertActivity;
  freeUnused: () => Promise<void>;
} {
  const reservations = new Reservations(context);
  // Every stream listens for a drain.
  context.drain.setMaxListeners(0).on("change", (draining) => draining && reservations.endUnused());
  return {
    handlers: { Serve: (call) => new ServeStream(call, context, reservations) },
    activity: () => reservations.activity(),
    freeUnused: () => reservations.endUnused(),
  };
}
