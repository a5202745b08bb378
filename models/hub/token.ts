import { readFileSync } from "node:fs";
import { join } from "node:path";
import { TitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { expandHome } from "../../core/paths.js";
import { decodeText } from "../../core/text-file.js";
import { hubHome, isOnHub, variable } from "./settings.js";

interface HubToken {
  value: string;
  /** The variable or file that holds it. */
  source: string;
}

function findToken(): HubToken | undefined {
  for (const source of ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]) {
    const value = variable(source);
    if (value) return { value, source };
  }
  try {
    const source = expandHome(variable("HF_TOKEN_PATH") ?? join(hubHome(), "token"));
    const value = decodeText(readFileSync(source)).trim();
    return value ? { value, source } : undefined;
  } catch {
    return undefined;
  }
}

function hubToken(): HubToken | undefined {
  const token = findToken();
  // Checked here because fetch would quote a bad header, and so the token, in its error.
  if (!token || /^[\x21-\x7e]+$/.test(token.value)) return token;
  throw new TitanError("invalid_input", "the Hugging Face token holds a space or a character that is not ASCII", {
    hint: "Copy the token into HF_TOKEN again, or log in again with `hf auth login`.",
  });
}

/** The token that the hub last rejected. It refuses even a public model to a request that carries one. */
let rejected: string | undefined;

const rejection = ({ source }: HubToken): string =>
  `the model hub rejects the token in ${source}, which has expired or is not valid`;

/** The user's token, unless the hub has rejected it. */
export function usableToken(): HubToken | undefined {
  const token = hubToken();
  return token?.value === rejected ? undefined : token;
}

/** For the answer to a request with a token. A 401 may also stand for a missing repository, or come from storage. */
export function rejectsToken({ status, headers, url }: Response): boolean {
  if (status !== 401 || !isOnHub(url)) return false;
  const blamesToken = /token|credentials/i.test(headers.get("x-error-message") ?? "");
  return blamesToken || headers.get("x-error-code") !== "RepoNotFound";
}

export function dropToken(token: HubToken): void {
  if (rejected !== token.value) log.warn(`${rejection(token)}; trying without it`);
  rejected = token.value;
}

/** Why a model stays closed, if its requests went without the user's token. The next request tries the token again. */
export function rejectedTokenError(repo: string): TitanError | undefined {
  const token = hubToken();
  if (!token || token.value !== rejected) return undefined;
  rejected = undefined;
  return new TitanError("permission_denied", `${rejection(token)}, and does not give ${repo} without one`, {
    hint: "Put a new token from https://huggingface.co/settings/tokens in HF_TOKEN, or unset that and run `hf auth login`.",
  });
}
