import { type FastifyInstance, type FastifyReply, type FastifyRequest, fastify } from "fastify";
import { errnoOf } from "../../../core/errors.js";
import { log } from "../../../core/log.js";
import { MiB } from "../../../core/units.js";
import { MAX_BODY_BYTES } from "../limits.js";
import { type Access, guardAccess } from "./access.js";
import { parseJson } from "./body.js";
import { ApiError, anthropicError, openAiError, toApiError } from "./errors.js";

/** For the request to arrive. Its answer may take any time. */
const REQUEST_TIMEOUT_MS = 120_000;

function sendError(thrown: unknown, { url, headers, method, routeOptions }: FastifyRequest, reply: FastifyReply): void {
  const tooLarge = errnoOf(thrown) === "FST_ERR_CTP_BODY_TOO_LARGE";
  const error = tooLarge
    ? new ApiError(413, "body_too_large", `the body is over the limit of ${MAX_BODY_BYTES / MiB} MiB. Send less.`)
    : toApiError(thrown);
  // Closing on a client that is still sending would reset the connection before it has read this.
  if (tooLarge) reply.removeHeader("connection");
  // The message may quote the request, so it stays out of the log.
  if (method === "POST") log.info(`${routeOptions.url ?? "a request"}: ${error.status} ${error.code}`);
  if (error.retryAfterSec) reply.header("retry-after", error.retryAfterSec);
  const isAnthropic = url.startsWith("/v1/messages") || "anthropic-version" in headers;
  reply.code(error.status).send(isAnthropic ? anthropicError(error) : openAiError(error));
}

/** A server with no routes yet, but with the checks, the parsing and the errors that they all share. */
export function createApp(access: Access): FastifyInstance {
  const app = fastify({
    bodyLimit: MAX_BODY_BYTES,
    requestTimeout: REQUEST_TIMEOUT_MS,
    routerOptions: { ignoreTrailingSlash: true, ignoreDuplicateSlashes: true },
    frameworkErrors: sendError,
  });
  guardAccess(app, access);
  app.removeAllContentTypeParsers();
  app.addContentTypeParser("*", { parseAs: "buffer" }, async (_: FastifyRequest, body: Buffer) => parseJson(body));
  app.setErrorHandler(sendError);
  app.setNotFoundHandler(({ method, url }) => {
    const known = "/v1/chat/completions, /v1/completions and /v1/messages, and GET /v1/models";
    throw new ApiError(
      404,
      "unknown_route",
      `there is no ${method} ${url.slice(0, 200)}. Routes include POST ${known}.`,
    );
  });
  return app;
}
