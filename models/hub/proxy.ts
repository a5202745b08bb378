import type { EnvHttpProxyAgent } from "undici";
import { TitanError } from "../../core/errors.js";

let agent: { settings: string; dispatcher: EnvHttpProxyAgent } | undefined;

const variable = (name: string): string => (process.env[name.toLowerCase()] || process.env[name] || "").trim();

function proxyAddress(name: string): string {
  const text = variable(name);
  const address = text === "" || text.includes("://") ? text : `http://${text}`;
  if (address === "" || (/^https?:/i.test(address) && URL.canParse(address))) return address;
  // The value is not shown, since it may hold a password.
  throw new TitanError("invalid_input", `${name} is not the address of an HTTP proxy`, {
    hint: "Set it to an address such as http://proxy.example:3128, or unset it.",
  });
}

/** A `fetch` that obeys the proxy variables, as the hub's own tools do and Node's does not. */
export async function proxiedFetch(): Promise<typeof fetch> {
  const [httpProxy, httpsProxy] = [proxyAddress("HTTP_PROXY"), proxyAddress("HTTPS_PROXY")];
  if (!httpProxy && !httpsProxy) return fetch;
  const undici = await import("undici");
  const options = { httpProxy, httpsProxy, noProxy: variable("NO_PROXY") };
  const settings = JSON.stringify(options);
  if (agent?.settings !== settings) agent = { settings, dispatcher: new undici.EnvHttpProxyAgent(options) };
  const { dispatcher } = agent;
  return ((url: string, init: object) => undici.fetch(url, { ...init, dispatcher })) as unknown as typeof fetch;
}
