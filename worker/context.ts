import { addon, type BackendChoice, type Device } from "../native/addon.js";
import { autoBudgetBytes, budgetLimitBytes } from "../native/memory.js";
import type { Counters } from "../proto/generated/titan/v1/Counters.js";
import type { Hold__Output as Hold } from "../proto/generated/titan/v1/Hold.js";
import type { DrainFlag } from "./drain.js";
import type { Identity } from "./identity.js";
import type { ExpertStore } from "./store/expert-store.js";

export interface WorkerOptions {
  name: string;
  /** Without it: every interface if there are keys, else loopback. */
  host?: string | undefined;
  /** 0 picks a free port. */
  port: number;
  /** The budget for experts. Without it, the worker takes what the machine can spare. */
  memoryBytes?: number | undefined;
  storeDir: string;
  diskLimitBytes?: number | undefined;
  backend: BackendChoice;
  /** Without it, the engine chooses. */
  threads?: number | undefined;
  /** How long an idle worker keeps its memory. */
  idleMs: number;
}

/** What a worker's services share. */
export interface WorkerContext {
  options: WorkerOptions;
  identity: Identity;
  device: Device;
  store: ExpertStore;
  drain: DrainFlag;
  /** Whether the keys that it started with let it work with other workers. */
  acceptsPeers: boolean;
}

/** What the expert service has done, and whose memory it holds. */
export interface ExpertActivity {
  counters: Counters;
  holds: Hold[];
}

/** The most that all holds together may take, given that they take `heldBytes` now. */
export function memoryBudgetBytes({ options, device }: WorkerContext, heldBytes: number): number {
  if (options.memoryBytes !== undefined) return Math.min(options.memoryBytes, budgetLimitBytes(device));
  return autoBudgetBytes(addon().describeDevice(options.backend), heldBytes);
}
