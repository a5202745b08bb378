import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { z } from "zod";
import { messageOf, TitanError } from "../../../core/errors.js";
import { parseJson } from "../results/file.js";
import type { Launch, OnMeasured } from "./launch.js";
import { type Answer, type Asking, askingOf, type Input, playTurns } from "./timing.js";

const HINT = "Check that the server is running, and that the URL is the base of its OpenAI API.";
/** Far above any token, and a bound on a server that never stops. */
const MAX_BYTES_PER_TOKEN = 65_536;
const LISTING_TIMEOUT_MS = 5000;
const CLOSED_CODES = ["UND_ERR_SOCKET", "ECONNRESET", "EPIPE"];

const piece = z.string().nullish();
const chunkSchema = z.object({
  error: z.unknown().optional(),
  choices: z
    .array(
      z.object({
        text: piece,
        delta: z.object({ content: piece, reasoning_content: piece, reasoning: piece }).nullish(),
      }),
    )
    .nullish(),
  usage: z
    .object({
      prompt_tokens: z.number().optional(),
      completion_tokens: z.number().optional(),
      prompt_tokens_details: z.object({ cached_tokens: z.number().nullish() }).nullish(),
    })
    .nullish(),
});
const modelsSchema = z.object({ data: z.array(z.object({ id: z.string() })) });

/** An answer with an error status, which another form of request may avoid. */
class Refusal extends TitanError {}

/** A server with OpenAI's API, timed from here. It learns from refusals what the server does not take. */
export class Endpoint {
  readonly #base: string;
  readonly #signal: AbortSignal;
  #model: string | undefined;
  #chatOnly = false;
  /** Whether it takes llama-server's fields for a fixed length and for the reuse of prompts. */
  #extras = true;

  constructor(url: string, model: string | undefined, signal: AbortSignal) {
    const base = url.replace(/\/+$/, "").replace(/\/(chat\/)?completions$/, "");
    this.#base = new URL(base).pathname === "/" ? `${base}/v1` : base;
    this.#model = model;
    this.#signal = signal;
  }

  #fault(what: string, hint = HINT): TitanError {
    return new TitanError("unavailable", `${this.#base} ${what.replace(/\s+/g, " ").slice(0, 300)}`, { hint });
  }

  /** llama-server offers to keep a connection and closes it after a stream, which the next request may run into. */
  #fetch(path: string, body?: object): Promise<Response> {
    return this.#fetchOnce(path, body).catch((error) => {
      if (!CLOSED_CODES.includes(error.cause?.code)) throw error;
      return this.#fetchOnce(path, body);
    });
  }

  #fetchOnce(path: string, body?: object): Promise<Response> {
    const key = process.env.TITAN_BENCH_API_KEY;
    return fetch(`${this.#base}/${path}`, {
      ...(body && { method: "POST", body: JSON.stringify(body) }),
      headers: { "content-type": "application/json", ...(key && { authorization: `Bearer ${key}` }) },
      redirect: "error",
      signal: body ? this.#signal : AbortSignal.any([this.#signal, AbortSignal.timeout(LISTING_TIMEOUT_MS)]),
    });
  }

  /** Finds a form of request that the server takes, so that no timed request is refused. */
  async negotiate(raw: boolean): Promise<void> {
    const input: Input = raw ? "Hello" : [{ role: "user", content: "Hello" }];
    const listed = await this.#fetch("models")
      .then((response) => response.json())
      .catch(() => undefined);
    // Some servers load the model that a request names, so none is named unless the server insists.
    const models = new Set([this.#model, this.#model ?? modelsSchema.safeParse(listed).data?.data[0]?.id]);
    let first: unknown;
    for (const chatOnly of raw ? [false, true] : [true]) {
      for (const model of models) {
        for (const extras of [true, false]) {
          [this.#chatOnly, this.#model, this.#extras] = [chatOnly, model, extras];
          try {
            return void (await this.ask(input, { length: 4, seed: 0, reuse: false }, performance.now()));
          } catch (error) {
            if (!(error instanceof Refusal)) throw error;
            first ??= error;
          }
        }
      }
    }
    throw first;
  }

  async #read(response: Response, length: number, startMs: number): Promise<Answer> {
    const answer: Answer = { text: "", promptTokens: undefined, cachedTokens: 0, generatedTokens: 0, arrivalsMs: [] };
    const body = Readable.fromWeb(response.body as Parameters<typeof Readable.fromWeb>[0]);
    let leftBytes = (length + 16) * MAX_BYTES_PER_TOKEN;
    const lines = createInterface(body);
    body.on("data", ({ length: bytes }: Buffer) => {
      leftBytes -= bytes;
      if (leftBytes < 0) body.destroy(this.#fault("sent far more than was asked for"));
    });
    for await (const line of lines) {
      const { data: chunk } = chunkSchema.safeParse(line.startsWith("data:") ? parseJson(line.slice(5)) : undefined);
      if (chunk?.error) throw this.#fault(`failed: ${JSON.stringify(chunk.error)}`);
      const { text, delta } = chunk?.choices?.[0] ?? {};
      const said = text || delta?.content || delta?.reasoning_content || delta?.reasoning;
      if (said) answer.arrivalsMs.push(performance.now() - startMs);
      answer.text += said ?? "";
      answer.promptTokens = chunk?.usage?.prompt_tokens ?? answer.promptTokens;
      answer.cachedTokens = chunk?.usage?.prompt_tokens_details?.cached_tokens ?? answer.cachedTokens;
      answer.generatedTokens = chunk?.usage?.completion_tokens ?? answer.generatedTokens;
    }
    if (answer.arrivalsMs.length === 0) throw this.#fault("streamed no text");
    return { ...answer, generatedTokens: answer.generatedTokens || answer.arrivalsMs.length };
  }

  async ask(input: Input, { length, seed, reuse }: Asking, startMs: number): Promise<Answer> {
    const raw = typeof input === "string" && !this.#chatOnly;
    const messages = typeof input === "string" ? [{ role: "user", content: input }] : input;
    try {
      const response = await this.#fetch(raw ? "completions" : "chat/completions", {
        model: this.#model,
        ...(raw ? { prompt: input } : { messages }),
        max_tokens: length,
        temperature: 0,
        seed,
        stream: true,
        stream_options: { include_usage: true },
        ...(this.#extras && { ignore_eos: true, cache_prompt: reuse }),
      });
      if (response.ok) return await this.#read(response, length, startMs);
      const hint = [401, 403].includes(response.status) ? "Set TITAN_BENCH_API_KEY to its key." : HINT;
      throw new Refusal("unavailable", this.#fault(`answered ${response.status}: ${await response.text()}`).message, {
        hint,
      });
    } catch (error) {
      this.#signal.throwIfAborted();
      if (error instanceof TitanError) throw error;
      throw this.#fault(`cannot be reached: ${messageOf((error as Error).cause ?? error)}`);
    }
  }
}

export async function timeEndpoint(
  endpoint: Endpoint,
  { warmups, cases, seed }: Pick<Launch, "warmups" | "cases" | "seed">,
  onMeasured: OnMeasured,
): Promise<void> {
  await endpoint.negotiate(cases.some(({ prompts }) => prompts.some(({ input }) => typeof input === "string")));
  for (const [at, one] of [...warmups, ...cases].entries()) {
    const turns = await playTurns(one, async (inputs, turn) => {
      const [asking, startMs] = [askingOf(one, turn, seed), performance.now()];
      return { answers: await Promise.all(inputs.map((input) => endpoint.ask(input, asking, startMs))) };
    });
    if (at >= warmups.length) onMeasured(at - warmups.length, turns);
  }
}
