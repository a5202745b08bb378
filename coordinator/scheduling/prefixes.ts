import { commonPrefix } from "../../core/common-prefix.js";
import type { LoadedModel } from "../inference/loaded-model.js";
import { chooseStops, INTERVAL_TOKENS } from "../inference/reuse/marks.js";
import type { Prefix, Sequence } from "../inference/sequences.js";
import { streams } from "../placement/placement.js";
import type { KvBudget } from "./kv-budget.js";
import type { Pacer } from "./pacer.js";
import type { Request } from "./request.js";

/** Starts each request from the longest prefix in memory or on disk, and keeps what later ones can start from. */
export class Prefixes {
  readonly #model: LoadedModel;
  readonly #budget: KvBudget;
  readonly #pacer: Pacer;

  constructor(model: LoadedModel, budget: KvBudget, pacer: Pacer) {
    this.#model = model;
    this.#budget = budget;
    this.#pacer = pacer;
  }

  /** A sequence for a new request. The conversation that it held goes to disk first. */
  async claim({ options, marks }: Request, prefix: Prefix): Promise<Sequence> {
    const { sequences, promptCache } = this.#model;
    const { sequence, evicts } = sequences.choose(prefix);
    if (evicts) await promptCache?.save(sequence);
    sequences.claim(sequence, options.prompt.length, marks.opening);
    return sequence;
  }

  /** Gives a paused request's sequence the most that can be had of its tokens. Says whether that came from disk. */
  async start(request: Request, { source, length }: Prefix, admitted: Request[]): Promise<boolean> {
    const { sequences, plan } = this.#model;
    const sequence = request.sequence as Sequence;
    const reuses = request.options.reuse !== false;
    const matches = reuses ? sequences.all.map(({ tokens }) => commonPrefix(tokens, request.tokens)) : [];
    const parting = Math.min(Math.max(0, ...matches), request.tokens.length - 1);
    request.seenTokens = Math.max(request.seenTokens, parting);
    await sequences.copy(length > 0 ? source.id : sequence.id, sequence.id, length);
    const restored = reuses && (await this.#restore(request, admitted));
    // A server that has restarted does not know where prompts parted, and steps of other sizes give other bits.
    const known = {
      parting: plan.options.wire === "exact" ? 0 : parting,
      streams: plan.reuse.slots > 0 && this.#streams(),
    };
    request.stops = reuses ? chooseStops(request.marks, { start: sequence.tokens.length, ...known }, plan.reuse) : [];
    return restored;
  }

  /** Call it after each step that has read part of a request's prompt. */
  checkpoint({ sequence, stops, marks, options }: Request): void {
    const { sequences } = this.#model;
    if (!sequence || options.reuse === false) return;
    const { length } = sequence.tokens;
    const isDue = length - (sequences.checkpoints.latest(sequence)?.length ?? 0) >= INTERVAL_TOKENS;
    if (isDue || stops.includes(length)) sequences.checkpoint(sequence, length === marks.turns[0]);
  }

  release({ sequence, options }: Request): void {
    const { sequences, promptCache } = this.#model;
    if (options.reuse !== false) sequences.checkpoint(sequence as Sequence);
    sequences.release(sequence as Sequence);
    promptCache?.saveSoon();
  }

  #streams(): boolean {
    const { plan, topology } = this.#model;
    const { placement } = topology;
    return Boolean(placement?.nodes.some((_, node) => streams(plan.layout, placement, node)));
  }

  /** A restored prefix shares no cells, and passes them by up to a segment until it is cut to length. */
  async #restore(request: Request, admitted: Request[]): Promise<boolean> {
    const { sequences, promptCache } = this.#model;
    const sequence = request.sequence as Sequence;
    const search = { msPerToken: this.#pacer.promptMsPerToken, failed: new Set<string>() };
    while (promptCache && !request.ended && this.#budget.fits(request, { source: sequence, length: 0 }, admitted)) {
      const found = await promptCache.find(request.tokens, { ...search, held: sequence.tokens.length });
      const cells = found?.segments.at(-1)?.to ?? Infinity;
      if (!found || !this.#budget.couldFree(cells, sequence)) return false;
      await sequences.rollback(sequence.id, 0);
      await this.#budget.makeRoom(cells, admitted);
      if (await promptCache.restore(sequence, request.tokens, found, search.failed)) return true;
      const { source, length } = this.#budget.prefixFor(request, admitted);
      await sequences.copy(source.id, sequence.id, length);
    }
    return false;
  }
}
