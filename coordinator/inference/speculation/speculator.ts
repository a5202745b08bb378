import type { StepResult } from "../../../native/engine.js";
import { Acceptance } from "./acceptance.js";
import { DepthControl } from "./depth.js";
import type { Answer, Drafter } from "./drafter.js";

export interface StepRequest {
  /** The answers in the step, each with the most tokens that it could use beyond the next. */
  asking: { answer: Answer; limit: number }[];
  /** Every answer under way, those in other steps included. */
  all: readonly Answer[];
  /** The drafted tokens that the context has room for. */
  room: number;
  signal?: AbortSignal | undefined;
}

export interface Proposal {
  /** For each answer that asked, the tokens to verify. Often none. */
  drafts: number[][];
  /** For `LoadedModel.step`. */
  verifyTokens: number | undefined;
  /** Learns from the step, whose entries must be in the same order. */
  settle(result: Pick<StepResult, "accepted" | "sampled" | "elapsedMs">): void;
}

/** Decides what each step of decoding guesses. What it has learnt lasts as long as the model is loaded. */
export class Speculator {
  readonly #drafter: Drafter;
  readonly #maxDrafted: number;
  readonly #stages: number;
  /** An answer's own acceptance starts from that of all answers, but only where that is worse than the prior. */
  readonly #overall: Acceptance;
  readonly #own = new WeakMap<Answer["tokens"], Acceptance>();
  /** By the count of answers under way, which sets what a plain step costs. */
  readonly #controls = new Map<number, DepthControl>();

  /** `stages` is how many can work on one answer's guesses at once. */
  constructor(drafter: Drafter, maxDrafted: number, stages = 1) {
    this.#stages = stages;
    this.#drafter = drafter;
    this.#maxDrafted = maxDrafted;
    this.#overall = new Acceptance(drafter.prior);
  }

  #acceptanceOf({ tokens }: Answer): Acceptance {
    const prior = (kind: number): number => Math.min(this.#drafter.prior(kind), this.#overall.chance(kind));
    const acceptance = this.#own.get(tokens) ?? new Acceptance(prior);
    this.#own.set(tokens, acceptance);
    return acceptance;
  }

  #controlFor(answers: number): DepthControl {
    // Several answers keep the stages busy as it is.
    const control = this.#controls.get(answers) ?? new DepthControl(answers === 1 ? this.#stages : 1);
    this.#controls.set(answers, control);
    return control;
  }

  /** For a step that holds nothing but these answers' next tokens. */
  async propose({ asking, all, room, signal }: StepRequest): Promise<Proposal> {
    const most = Math.max(0, Math.min(room, this.#maxDrafted));
    const seen = asking.map(({ answer, limit }) => {
      const outlook = this.#drafter.foresee(answer, most + 1, all);
      const acceptance = this.#acceptanceOf(answer);
      return { answer, outlook, acceptance, chances: acceptance.chances(outlook.kinds.slice(0, limit)) };
    });
    const likeliest = seen
      .flatMap(({ chances }, at) => chances.map((chance) => ({ at, chance })))
      .sort((a, b) => b.chance - a.chance)
      .slice(0, most);
    const control = this.#controlFor(all.length);
    // A wider step holds up every answer, those that wait in other lanes too.
    const choice = control.choose(likeliest.map(({ chance }) => chance / all.length));
    const chosen = likeliest.slice(0, choice.depth);
    const orders = seen.map((one, at) => ({ ...one, depth: chosen.filter((guess) => guess.at === at).length }));
    const { drafts, draftMs, catchUpMs } = await this.#drafter.draft(orders, all, signal);
    const settle: Proposal["settle"] = ({ accepted, sampled, elapsedMs }) => {
      control.record(choice, { accepted: accepted.flat().length, elapsedMs: draftMs + elapsedMs, onceMs: catchUpMs });
      for (const [at, { outlook, acceptance }] of orders.entries()) {
        const drawn = [...(accepted[at] ?? []).map(({ token }) => token), sampled[at] as number];
        const guesses = outlook.free.length > 0 ? outlook.free : (drafts[at] ?? []);
        for (const tally of [acceptance, this.#overall]) tally.record(outlook.kinds, guesses, drawn);
      }
    };
    return { drafts, verifyTokens: choice.verifyTokens, settle };
  }

  close(): Promise<void> {
    return this.#drafter.close();
  }
}
