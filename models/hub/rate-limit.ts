import { TitanError } from "../../core/errors.js";
import { formatDuration } from "../../core/units.js";

/** The hub counts requests in windows of 5 minutes. A longer wait is the user's to decide. */
const MAX_WAIT_MS = 600_000;
const MAX_WAITS = 5;
/** The headers round down to whole seconds. */
const ROUNDING_MS = 1000;
const FIRST_GUESS_MS = 1000;

/** The hub asks for a pause before the next request. */
export interface RateLimit {
  reason: string;
  /** Undefined if it does not say how long. */
  waitMs: number | undefined;
}

/** `RateLimit: "api";r=0;t=55` comes with every answer, and explains a refusal only where no requests remain. */
function untilWindowEndsMs(headers: Headers): number | undefined {
  const seconds = /;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)/.exec(headers.get("ratelimit") ?? "")?.[1];
  return seconds === undefined ? undefined : 1000 * Number(seconds);
}

/** `Retry-After` holds seconds, or a date by the server's clock. */
function retryAfterMs(headers: Headers): number | undefined {
  const text = headers.get("retry-after") ?? "";
  if (/^\d+$/.test(text)) return 1000 * Number(text);
  const ms = Date.parse(text) - (Date.parse(headers.get("date") ?? "") || Date.now());
  return ms >= 0 ? ms : undefined;
}

export function rateLimitOf({ status, headers }: Response): RateLimit | undefined {
  // An account's download allowance does not come back in minutes.
  if (headers.get("x-error-code") === "EgressLimitReached") return undefined;
  const waitMs = retryAfterMs(headers);
  if (status === 429) {
    return { reason: "the model hub limits this machine's requests", waitMs: untilWindowEndsMs(headers) ?? waitMs };
  }
  return status === 503 && waitMs !== undefined ? { reason: "the model hub is busy", waitMs } : undefined;
}

/** How long to pause after `waits` earlier pauses, or undefined to give up. */
export function pauseMs({ waitMs }: RateLimit, waits: number): number | undefined {
  if (waits >= MAX_WAITS) return undefined;
  if (waitMs === undefined) return FIRST_GUESS_MS * 2 ** waits;
  return waitMs > MAX_WAIT_MS ? undefined : waitMs + ROUNDING_MS;
}

export function rateLimitError({ reason, waitMs }: RateLimit): TitanError {
  return new TitanError("unavailable", waitMs ? `${reason}, for another ${formatDuration(waitMs)}` : reason, {
    hint: "Run the command again later; a download resumes. With a valid HF_TOKEN, a shared address does not share its limit.",
  });
}
