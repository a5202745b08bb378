import { createHash } from "node:crypto";
import { readdir, readFile, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { writeFileAtomic } from "../../core/atomic-file.js";
import { messageOf } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { titanHome } from "../../core/paths.js";
import type { ModelLayout } from "../../models/layout.js";
import { PLANNED_KINDS } from "./candidates.js";
import type { PreviousPlan } from "./plan-placement.js";

/** Enough for the sets of workers and flags that one user goes back and forth between. */
const PLANS_KEPT = 16;

const storedPlan = z.object({
  version: z.literal(1),
  kind: z.enum(PLANNED_KINDS),
  keys: z.array(z.string()),
  owners: z.array(z.array(z.array(z.int().min(0)).min(1))),
  stages: z.array(z.object({ node: z.int().min(0), first: z.int().min(0), end: z.int().min(0) })).optional(),
});

const digest = (value: unknown): string =>
  createHash("sha256").update(JSON.stringify(value)).digest("hex").slice(0, 32);

/** The plans last used for one model's shape, a file for each request. Losing one costs only some transfers. */
export class PlanHistory {
  readonly #layout: ModelLayout;
  readonly #folder: string;
  readonly #path: string;

  /** `request` is whatever the user chose that bears on the plan. */
  constructor(layout: ModelLayout, request: unknown) {
    const shape = layout.layers.map((layer) => [layer.index, layer.expertCount, layer.bytesPerExpert]);
    this.#layout = layout;
    this.#folder = titanHome("plans", digest([layout.architecture, shape]));
    this.#path = join(this.#folder, `${digest(request)}.json`);
  }

  /** The plan of this very request, or else the latest that has one of these workers. */
  async previous(workerKeys: string[]): Promise<PreviousPlan | undefined> {
    for (const path of new Set([this.#path, ...(await this.#latestFirst())])) {
      const plan = await this.#read(path);
      if (plan?.keys.some((key) => workerKeys.includes(key))) return { ...plan, sameRequest: path === this.#path };
    }
    return undefined;
  }

  async remember(plan: Omit<PreviousPlan, "sameRequest">): Promise<void> {
    try {
      await writeFileAtomic(this.#path, JSON.stringify({ version: 1, ...plan }));
      for (const path of (await this.#latestFirst()).slice(PLANS_KEPT)) await rm(path, { force: true });
    } catch (error) {
      log.warn(`could not save the plan, so the next run may move some experts: ${messageOf(error)}`);
    }
  }

  async #latestFirst(): Promise<string[]> {
    const names = await readdir(this.#folder).catch((): string[] => []);
    const paths = names.filter((name) => name.endsWith(".json")).map((name) => join(this.#folder, name));
    const dated = await Promise.all(
      paths.map(async (path) => ({ path, atMs: (await stat(path).catch(() => undefined))?.mtimeMs ?? 0 })),
    );
    return dated.sort((a, b) => b.atMs - a.atMs).map(({ path }) => path);
  }

  async #read(path: string): Promise<z.output<typeof storedPlan> | undefined> {
    const { data } = storedPlan.safeParse(
      await readFile(path, "utf8")
        .then(JSON.parse)
        .catch(() => undefined),
    );
    const { layers } = this.#layout;
    const matches =
      data?.owners.length === layers.length && data.owners.every((e, at) => e.length === layers[at]?.expertCount);
    return matches && (!data.stages || data.stages.at(-1)?.end === this.#layout.blockCount) ? data : undefined;
  }
}
