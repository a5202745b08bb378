// The process that touches the GPU, so that a crash or a hang costs one check.
import { answerCalls } from "../../core/child.js";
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

const calls = { devices, compare, time };
export type GpuCalls = typeof calls;

answerCalls(calls);
