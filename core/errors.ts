/** Programs branch on the code; people act on the hint. */
export type ErrorCode =
  | "invalid_input"
  | "not_found"
  | "unsupported"
  | "context_length_exceeded"
  | "over_budget"
  | "resource_exhausted"
  | "unavailable"
  | "incompatible"
  | "permission_denied"
  | "data_loss"
  | "cancelled"
  | "internal";

/** 2 is bad usage or input, 1 any other failure, and 130 what a shell expects after Ctrl-C. */
const EXIT_CODES: Record<ErrorCode, number> = {
  invalid_input: 2,
  not_found: 2,
  unsupported: 2,
  context_length_exceeded: 2,
  over_budget: 2,
  resource_exhausted: 1,
  unavailable: 1,
  incompatible: 1,
  permission_denied: 1,
  data_loss: 1,
  cancelled: 130,
  internal: 1,
};

/** Every failure that a user can meet: the message names the cause, the hint the next step. */
export class TitanError extends Error {
  readonly code: ErrorCode;
  readonly hint: string | undefined;

  constructor(code: ErrorCode, message: string, options: { hint?: string | undefined; cause?: unknown } = {}) {
    super(message, { cause: options.cause });
    this.name = "TitanError";
    this.code = code;
    this.hint = options.hint;
  }

  get exitCode(): number {
    return EXIT_CODES[this.code];
  }
}

export function isErrorCode(value: unknown): value is ErrorCode {
  return typeof value === "string" && Object.hasOwn(EXIT_CODES, value);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** A message as people read it, with the hint on a line of its own. */
export function withHint(message: string, hint: string | null | undefined): string {
  return hint ? `${message}\n  hint: ${hint}` : message;
}

/** The `code` of a system error, such as `ENOENT`. */
export function errnoOf(error: unknown): string | undefined {
  const code = (error as { code?: unknown } | null)?.code;
  return typeof code === "string" ? code : undefined;
}

/** Gives anything thrown a code and a hint, so that no stack trace reaches a user. */
export function toTitanError(error: unknown): TitanError {
  if (error instanceof TitanError) return error;
  const as = (code: ErrorCode, hint?: string): TitanError =>
    new TitanError(code, messageOf(error), { hint, cause: error });
  if (error instanceof Error && error.name === "AbortError") return new TitanError("cancelled", "interrupted");
  const errno = errnoOf(error);
  if (isErrorCode(errno)) return as(errno, (error as { hint?: string }).hint);
  switch (errno) {
    case "ENOENT":
    case "ENOTDIR":
    case "EISDIR":
      return as("not_found", "Check the path.");
    case "EACCES":
    case "EPERM":
    case "EROFS":
      return as("permission_denied", "Check the permissions of that path, or choose another.");
    case "ENOSPC":
    case "EDQUOT":
      return as("resource_exhausted", "Free some disk space and run the command again.");
    default:
      return as("internal", "Run again with TITAN_LOG=debug for the details.");
  }
}
