import { createHash } from "node:crypto";
import { basename, dirname } from "node:path";
import { packageRoot } from "../../core/paths.js";
import { runtimeDir } from "../../native/locations.js";
import { engineFiles, moduleSources, programFiles } from "./file-lists.js";
import { portableNode } from "./node-binary.js";
import { describeFiles, type Part, type Sources, within } from "./part.js";

/** All that one machine runs, with its keys and settings. An equal id means that nothing needs to change. */
export interface Release {
  id: string;
  parts: Record<"node" | "modules" | "engine" | "program", Part>;
  /** Path within the release to text. They are readable only by the user. */
  files: Record<string, string>;
}

/** This installation of Titan, in parts that change at different times. Each is prepared once for all hosts. */
export class Bundle {
  readonly #parts = new Map<string, Promise<Part>>();

  async release(gpus: readonly string[], files: Record<string, string>): Promise<Release> {
    const engine = engineFiles(gpus);
    const parts = {
      node: await this.#part("node", async () => {
        const path = await portableNode();
        return within(dirname(path), [basename(path)]);
      }),
      modules: await this.#part("modules", async () => moduleSources()),
      engine: await this.#part(["engine", ...engine.gpus].join("+"), async () => within(runtimeDir, engine.files)),
      program: await this.#part("program", async () => within(packageRoot, programFiles())),
    };
    const content = JSON.stringify([Object.values(parts).map(({ id }) => id), files]);
    return { id: createHash("sha256").update(content).digest("hex").slice(0, 16), parts, files };
  }

  #part(name: string, list: () => Promise<Sources>): Promise<Part> {
    const part = this.#parts.get(name) ?? list().then((sources) => describeFiles(name, sources));
    this.#parts.set(name, part);
    return part;
  }
}
