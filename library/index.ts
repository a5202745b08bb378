import { toTitanError } from "../core/errors.js";
import { deployModel } from "./deploy.js";
import { gateModel } from "./gate.js";
import { openModel, publicModel } from "./model.js";
import { type OptionsOf, type OptionTable, readModelName, readOptions, TABLES } from "./options.js";
import { planModel } from "./plan.js";
import type {
  DeployOptions,
  DeployReport,
  GateOptions,
  GateReport,
  Model,
  ModelOptions,
  PlanOptions,
  PlanReport,
} from "./types.js";

export { type ErrorCode, TitanError } from "../core/errors.js";
export type { Progress } from "../core/progress.js";
export type * from "./types.js";

const DEFAULT_PARALLEL = 4;

/** Reads the arguments as the command line would, and gives every failure a code. */
async function call<Table extends OptionTable, Result>(
  action: (name: string, options: OptionsOf<Table>) => Promise<Result>,
  table: Table,
  name: string,
  options: { signal?: AbortSignal | undefined },
): Promise<Result> {
  const read = readOptions(table, options);
  try {
    options.signal?.throwIfAborted();
    return await action(readModelName(name), read);
  } catch (error) {
    throw options.signal?.aborted ? options.signal.reason : toTitanError(error);
  }
}

/** `name` is a GGUF file, a safetensors folder, or a Hugging Face name. Close the model when you are done. */
export function loadModel(name: string, options: ModelOptions = {}): Promise<Model> {
  return call(
    async (spec, { parallel = DEFAULT_PARALLEL, ...rest }) =>
      publicModel(await openModel(spec, { ...rest, sequences: parallel, conversations: true, growsContext: true })),
    TABLES.loadModel,
    name,
    options,
  );
}

/** Says where the experts would go, and how fast the model would run. It reads only the model's header. */
export function plan(name: string, options: PlanOptions = {}): Promise<PlanReport> {
  return call(planModel, TABLES.plan, name, options);
}

/** Sends each worker what it lacks of its share. */
export function deploy(name: string, options: DeployOptions = {}): Promise<DeployReport> {
  return call(deployModel, TABLES.deploy, name, options);
}

/** Checks that the output is right and the speed as expected. A gate that fails is a verdict, not an error. */
export function gate(name: string, options: GateOptions = {}): Promise<GateReport> {
  return call(gateModel, TABLES.gate, name, options);
}
