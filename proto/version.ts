import { TitanError } from "../core/errors.js";

/** Raised when a message changes its meaning. A new field that an old peer may ignore does not raise it. */
export const PROTOCOL = 2;

export const DEFAULT_WORKER_PORT = 7411;

export interface Versions {
  protocol: number;
  engineBuild: string;
}

/** Throws unless the two sides can work together. `name` is the worker's. */
export function checkCompatible(name: string, worker: Versions, coordinator: Versions): void {
  const refuse = (difference: string): never => {
    throw new TitanError("incompatible", `worker ${name} ${difference}`, {
      hint: "Run `titan up` to give it this version. If it was started by hand, update Titan there and restart it.",
    });
  };
  if (worker.protocol !== coordinator.protocol) {
    refuse(`speaks protocol ${worker.protocol}, and the coordinator protocol ${coordinator.protocol}`);
  }
  if (worker.engineBuild !== coordinator.engineBuild) {
    refuse(`has engine build ${worker.engineBuild}, and the coordinator ${coordinator.engineBuild}`);
  }
}
