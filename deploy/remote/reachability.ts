import type { ClusterConfig } from "../../coordinator/cluster/config.js";
import { type ErrorCode, TitanError, toTitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { coordinatorHost, type Outcome, onHost } from "../hosts.js";
import type { Dialog } from "../ssh/dialog.js";
import { askCoordinator } from "./ask-coordinator.js";

interface Reported {
  name: string;
  error: { code: ErrorCode; message: string; hint: string | null } | null;
}

/** With `coordinator.host`, a worker that answers here but not there has failed. */
export async function checkFromCoordinator<T>(
  config: ClusterConfig,
  outcomes: Outcome<T>[],
  dialog: Dialog,
): Promise<Outcome<T>[]> {
  const coordinator = coordinatorHost(config);
  const workers = outcomes.filter(({ name, error }) => !error && name !== coordinator?.name);
  const coordinatorFailed = outcomes.some(({ name, error }) => error && name === coordinator?.name);
  if (!coordinator || coordinatorFailed || workers.length === 0) return outcomes;
  const reports = await onHost(coordinator, dialog, (there) =>
    askCoordinator<Reported>(there, config, ["status", "--here"], workers),
  ).catch((thrown: unknown): Reported[] => {
    const error = toTitanError(thrown);
    if (error.code === "cancelled") throw error;
    log.warn(`the workers were not checked from ${coordinator.target.host}: ${error.message}`);
    return [];
  });
  return outcomes.map((outcome) => {
    const error = reports.find(({ name }) => name === outcome.name)?.error;
    if (!error) return outcome;
    const message = `it answers here, but ${coordinator.target.host} cannot use it: ${error.message}`;
    return { name: outcome.name, error: new TitanError(error.code, message, { hint: error.hint ?? undefined }) };
  });
}
