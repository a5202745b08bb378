import { join, resolve } from "node:path";
import { TitanError } from "../../core/errors.js";
import { expandHome } from "../../core/paths.js";

const DEFAULT_STALL_SECONDS = 30;
const MAX_STALL_SECONDS = 3600;

export const variable = (name: string): string | undefined => process.env[name]?.trim() || undefined;
const isOn = (name: string): boolean => /^(1|on|yes|true)$/i.test(variable(name) ?? "");

export function hubHome(): string {
  return expandHome(variable("HF_HOME") ?? join(variable("XDG_CACHE_HOME") ?? "~/.cache", "huggingface"));
}

/** The cache that Hugging Face's own tools use, so that nothing is downloaded twice. */
export function hubCacheDir(): string {
  return resolve(expandHome(variable("HF_HUB_CACHE") ?? variable("HUGGINGFACE_HUB_CACHE") ?? join(hubHome(), "hub")));
}

export function hubEndpoint(): string {
  const endpoint = (variable("HF_ENDPOINT") ?? "https://huggingface.co").replace(/\/+$/, "");
  if (/^https?:\/\//i.test(endpoint) && URL.canParse(endpoint)) return endpoint;
  throw new TitanError("invalid_input", `HF_ENDPOINT is not a web address: ${endpoint}`, {
    hint: "Set it to an address that starts with https://, or unset it.",
  });
}

export const isOnHub = (url: string): boolean => new URL(url).origin === new URL(hubEndpoint()).origin;

export function hubIsOffline(): boolean {
  return isOn("HF_HUB_OFFLINE") || isOn("TRANSFORMERS_OFFLINE");
}

/** How long a download may stay silent before it is tried again. */
export function stallMs(): number {
  const seconds = Number(variable("HF_HUB_DOWNLOAD_TIMEOUT"));
  return 1000 * (seconds > 0 ? Math.min(seconds, MAX_STALL_SECONDS) : DEFAULT_STALL_SECONDS);
}
