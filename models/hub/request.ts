import { setTimeout as sleep } from "node:timers/promises";
import { errnoOf, messageOf, TitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { formatDuration } from "../../core/units.js";
import { proxiedFetch } from "./proxy.js";
import { pauseMs, rateLimitError, rateLimitOf } from "./rate-limit.js";
import { hubEndpoint, isOnHub, stallMs } from "./settings.js";
import { dropToken, rejectedTokenError, rejectsToken, usableToken } from "./token.js";

/** Tries in a row that bring no new bytes. The pauses between them add up to 3 s. */
const MAX_ATTEMPTS = 5;
const FIRST_PAUSE_MS = 200;

export const LOCAL_MODEL_HINT =
  "To use a model that is on this machine, name its GGUF file or safetensors folder, such as ./model.gguf.";

/** A failure of the network or of the server, which another try may get past. */
export class HubOutage extends TitanError {
  constructor(reason: string, cause?: unknown) {
    super("unavailable", `cannot reach the model hub at ${new URL(hubEndpoint()).host}: ${reason}`, {
      hint: `Check the connection and run the command again; a download resumes. ${LOCAL_MODEL_HINT}`,
      cause,
    });
  }
}

export function gatedError(repo: string): TitanError {
  return (
    rejectedTokenError(repo) ??
    new TitanError("permission_denied", `${repo} is gated, and this machine has no access to it`, {
      hint: `Accept its terms at https://huggingface.co/${repo}, then set HF_TOKEN to a token of that account.`,
    })
  );
}

function refusal(response: Response, repo: string): TitanError {
  const { status } = response;
  const code = response.headers.get("x-error-code");
  if (code === "GatedRepo") return gatedError(repo);
  if (code === "EgressLimitReached") {
    return new TitanError(
      "resource_exhausted",
      "the model hub says that this account's download allowance is used up",
      {
        hint: `Run the command again once it is renewed; a download resumes. ${LOCAL_MODEL_HINT}`,
      },
    );
  }
  if (status >= 500 || status === 408) return new HubOutage(`it answers with status ${status}`);
  if (code === "RevisionNotFound") {
    return new TitanError("not_found", `${repo} has no such revision`, {
      hint: "After the @, write a branch, a tag or a commit. Leave it out for the main branch.",
    });
  }
  // The hub answers 401 for a missing repository too, so that private names stay secret.
  if (status === 404 || status === 401) {
    return (
      rejectedTokenError(repo) ??
      new TitanError("not_found", `${repo} is neither a path here nor a model that the hub will show`, {
        hint: `Check the spelling. For a private model, set HF_TOKEN to a valid token. ${LOCAL_MODEL_HINT}`,
      })
    );
  }
  return new TitanError("unavailable", `the model hub refuses ${repo} with status ${status}`, {
    hint: `Check HF_TOKEN, and any proxy or mirror on the way. ${LOCAL_MODEL_HINT}`,
  });
}

export interface HubRequest {
  /** Named in errors. */
  repo: string;
  url: string;
  range?: string | undefined;
  /** The longest silence, before the answer and between its pieces. */
  silenceMs?: number;
  /** Asked before a rate limit is waited out. The default is yes. */
  isWorthWaiting?: () => Promise<boolean>;
  signal?: AbortSignal | undefined;
}

export interface HubReply {
  status: number;
  headers: Headers;
  body: AsyncGenerator<Uint8Array>;
}

/** One GET. Iterate over the body, even to leave it at once: that frees the connection. */
export async function hubGet({
  repo,
  url,
  range,
  silenceMs = stallMs(),
  isWorthWaiting,
  signal,
}: HubRequest): Promise<HubReply> {
  const connection = new AbortController();
  async function waitFor<T>(step: () => Promise<T>): Promise<T> {
    signal?.throwIfAborted();
    const cancel = (): void => connection.abort(new Error(`no answer for ${formatDuration(silenceMs)}`));
    const timer = setTimeout(cancel, silenceMs);
    signal?.addEventListener("abort", cancel);
    try {
      return await step();
    } catch (error) {
      signal?.throwIfAborted();
      const cause = (error as Error).cause ?? error;
      throw new HubOutage(messageOf(cause) || (errnoOf(cause) ?? "no connection"), error);
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", cancel);
    }
  }

  const get = await proxiedFetch();
  async function ask(waits: number): Promise<Response> {
    const headers: Record<string, string> = { "accept-encoding": "identity", ...(range && { range }) };
    // The token goes to the hub alone. fetch drops it when a redirect leads to another host.
    const token = isOnHub(url) ? usableToken() : undefined;
    if (token) headers.authorization = `Bearer ${token.value}`;
    const answer = await waitFor(() => get(url, { headers, signal: connection.signal }));
    if (answer.ok) return answer;
    await answer.body?.cancel().catch(() => {});
    if (token && rejectsToken(answer)) {
      dropToken(token);
      return ask(waits);
    }
    const limit = rateLimitOf(answer);
    if (!limit) throw refusal(answer, repo);
    const ms = pauseMs(limit, waits);
    if (ms === undefined || (await isWorthWaiting?.()) === false) throw rateLimitError(limit);
    log.warn(`${limit.reason}; waiting ${formatDuration(ms)}`);
    await sleep(ms, undefined, { signal });
    return ask(waits + 1);
  }

  const response = await ask(0);
  const reader = response.body?.getReader();
  async function* body(): AsyncGenerator<Uint8Array> {
    try {
      while (reader) {
        const piece = await waitFor(() => reader.read());
        if (piece.done) return;
        yield piece.value;
      }
    } finally {
      await reader?.cancel().catch(() => {});
    }
  }
  return { status: response.status, headers: response.headers, body: body() };
}

/** The first `maxBytes` of a body, or all of a shorter one. */
export async function collect(body: AsyncIterable<Uint8Array>, maxBytes: number): Promise<Buffer> {
  const pieces: Uint8Array[] = [];
  let bytes = 0;
  for await (const piece of body) {
    pieces.push(piece);
    bytes += piece.length;
    if (bytes >= maxBytes) break;
  }
  return Buffer.concat(pieces, Math.min(bytes, maxBytes));
}

/** Repeats `attempt` after an outage. The count of tries starts again whenever `progress` reaches a new high. */
export async function retrying<T>(
  attempt: () => Promise<T>,
  options: { signal?: AbortSignal | undefined; attempts?: number; progress?: () => number },
): Promise<T> {
  const { signal, attempts = MAX_ATTEMPTS, progress = () => 0 } = options;
  let best = progress();
  for (let failures = 0; ; ) {
    try {
      return await attempt();
    } catch (error) {
      failures = progress() > best ? 1 : failures + 1;
      best = Math.max(best, progress());
      if (!(error instanceof HubOutage) || failures >= attempts) throw error;
      log.debug(`${error.message}; trying again`);
      await sleep(FIRST_PAUSE_MS * 2 ** (failures - 1), undefined, { signal });
    }
  }
}
