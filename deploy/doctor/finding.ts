import { type TitanError, toTitanError } from "../../core/errors.js";

/** A warning costs speed, or the worker after a sleep or a reboot. A failure means that the node cannot be used. */
export interface Finding {
  check: string;
  verdict: "ok" | "warn" | "fail";
  detail: string;
  fix?: string | undefined;
}

export const ok = (check: string, detail: string): Finding => ({ check, verdict: "ok", detail });
export const warn = (check: string, detail: string, fix: string): Finding => ({ check, verdict: "warn", detail, fix });
export const fail = (check: string, detail: string, fix?: string): Finding => ({ check, verdict: "fail", detail, fix });
export const failed = (check: string, error: TitanError): Finding => fail(check, error.message, error.hint);

export function attempt(check: string, run: () => Finding): Finding {
  try {
    return run();
  } catch (error) {
    return failed(check, toTitanError(error));
  }
}

export interface NodeReport {
  name: string;
  findings: Finding[];
}
