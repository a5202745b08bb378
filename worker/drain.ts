import { EventEmitter } from "node:events";
import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { writeFileAtomic } from "../core/atomic-file.js";
import { titanHome } from "../core/paths.js";

/** Whether the worker is out of service. It survives restarts, and emits `change` with the new value. */
export class DrainFlag extends EventEmitter<{ change: [draining: boolean] }> {
  readonly #path = titanHome("drained");
  #draining = existsSync(this.#path);

  get draining(): boolean {
    return this.#draining;
  }

  async set(draining: boolean): Promise<void> {
    if (draining) await writeFileAtomic(this.#path, "This worker is out of service while this file exists.\n");
    else await rm(this.#path, { force: true });
    if (draining === this.#draining) return;
    this.#draining = draining;
    this.emit("change", draining);
  }
}
