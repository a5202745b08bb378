// The process that touches the GPU, so that a crash or a hang costs one check. It answers each message with one.
import { toTitanError } from "../../core/errors.js";
import { addon, BACKEND_CHOICES } from "../../native/addon.js";
import { compare } from "./compare.js";
import type { Tasks } from "./tasks.js";
import { time } from "./time.js";

async function devices({ backend }: Tasks["devices"]["ask"]): Promise<Tasks["devices"]["answer"]> {
  const chosen = addon().describeDevice(backend);
  const all = BACKEND_CHOICES.filter((name) => name !== "auto").flatMap((name) => {
    try {
      return [addon().describeDevice(name)];
    } catch {
      return [];
    }
  });
  return { chosen, all };
}

// An orderly exit would wait for a GPU that hangs.
process.on("disconnect", () => process.kill(process.pid, "SIGKILL"));
process.on("message", ({ kind, ask }: { kind: keyof Tasks; ask: never }) => {
  ({ devices, compare, time })[kind](ask).then(
    (answer) => process.send?.({ answer }),
    (thrown) => {
      const { message, hint, code } = toTitanError(thrown);
      process.send?.({ problem: hint && code !== "internal" ? `${message}. ${hint}` : message });
    },
  );
});
