import { randomBytes } from "node:crypto";
import { setMaxListeners } from "node:events";
import type { FastifyReply } from "fastify";
import { TitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { formatDuration } from "../../core/units.js";
import { lossMarks } from "../inference/options.js";
import { type Answer, type AnswerOptions, answer } from "./answer.js";
import { ApiError, toApiError } from "./http/errors.js";
import { EventStream } from "./http/responses.js";
import { checkSchemaSize, MAX_CHOICES } from "./limits.js";
import type { Metrics } from "./operations/metrics.js";
import type { Prepared, Task } from "./prepare/task.js";
import type { Service } from "./service.js";

/** One request to the model, from its place in the queue to its last byte. */
export class Exchange {
  readonly id = randomBytes(12).toString("hex");
  readonly createdAtSec = Math.floor(Date.now() / 1000);
  readonly service: Service;
  readonly reply: FastifyReply;
  readonly #metrics: Metrics;
  readonly #controller = new AbortController();
  #stream: { events: EventStream; sendError(error: ApiError): void } | undefined;
  #leaveQueue: (() => void) | undefined;

  constructor(service: Service, metrics: Metrics, reply: FastifyReply) {
    this.service = service;
    this.reply = reply;
    this.#metrics = metrics;
    const { lossy, route_bias: bias } = lossMarks(service.model.plan.options);
    if (lossy) reply.raw.setHeader("titan-lossy", `route-bias=${bias}`);
    setMaxListeners(MAX_CHOICES + 1, this.#controller.signal);
    const leave = (): void => this.abort(new TitanError("cancelled", "the client left"));
    if (reply.raw.destroyed) leave();
    else reply.raw.once("close", leave);
  }

  abort(reason: Error): void {
    this.#controller.abort(reason);
  }

  /** Does everything that can refuse a request, so call it before any header goes out. */
  async prepare(model: string | undefined, tasks: Task[], options?: AnswerOptions, each = 1): Promise<Prepared[]> {
    const { service } = this;
    service.checkModel(model);
    if (tasks.length * each > MAX_CHOICES) {
      throw new ApiError(400, "invalid_value", `a request may ask for at most ${MAX_CHOICES} answers`, { param: "n" });
    }
    const stray = options?.sampling.logitBias?.find(({ token }) => token >= service.model.engine.vocabularySize());
    if (stray)
      throw new ApiError(400, "invalid_value", `this model has no token ${stray.token}`, { param: "logit_bias" });
    for (const { input, schema, grammar } of tasks) {
      checkSchemaSize(schema, "the answer's schema");
      checkSchemaSize(grammar, "the grammar");
      const tools = typeof input === "object" && "tools" in input ? input.tools : [];
      for (const { name, parameters } of tools) checkSchemaSize(parameters, `the schema of the tool ${name}`);
    }
    this.#leaveQueue = service.takePlaces(tasks.length * each);
    const prepared = await Promise.all(tasks.map((task) => service.preparer.prepare(task, this.#controller.signal)));
    const toAnswer = prepared.filter((_, at) => !tasks[at]?.countOnly);
    service.scheduler.checkContext(Math.max(0, ...toAnswer.map(({ tokens }) => tokens.length)));
    return prepared;
  }

  /** Sends the headers. From here on, a failure goes to `sendError`. */
  openStream(sendError: (events: EventStream, error: ApiError) => void): EventStream {
    const events = new EventStream(this.reply);
    this.#stream = { events, sendError: (error) => sendError(events, error) };
    return events;
  }

  async answer(prepared: Prepared, options: AnswerOptions): Promise<Answer> {
    const { model, scheduler } = this.service;
    const label = this.id.slice(0, 8);
    const context = { vocabulary: model.engine, scheduler, label, signal: this.#controller.signal };
    const result = await answer(context, prepared, options);
    const { promptTokens, cachedTokens, answerTokens, queuedMs, firstTokenMs, decodeMs, finish } = result;
    this.service.noteAnswerTime(firstTokenMs - queuedMs + decodeMs);
    this.#metrics.observeAnswer(result);
    const times = `first after ${formatDuration(firstTokenMs)}, the rest in ${formatDuration(decodeMs)}`;
    log.info(`${label}: ${promptTokens} tokens in (${cachedTokens} cached), ${answerTokens} out, ${times}; ${finish}`);
    return result;
  }

  /** Runs a route's handler, and gives back whatever it took however that ends. */
  async run(handler: (exchange: Exchange) => Promise<void>): Promise<void> {
    let status = 200;
    try {
      await handler(this);
    } catch (thrown) {
      const error = toApiError(thrown);
      status = error.status;
      // Its other answers are of no use now.
      this.abort(error);
      if (!this.reply.sent) throw error;
      this.#stream?.sendError(error);
    } finally {
      this.#stream?.events.end();
      this.#leaveQueue?.();
      this.#metrics.countRequest(this.reply.request.routeOptions.url ?? "", status);
    }
  }
}
