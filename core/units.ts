import { TitanError } from "./errors.js";

export const KiB = 1024;
export const MiB = 1024 * KiB;
export const GiB = 1024 * MiB;

const SIZE = /^(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(i?)b?|b|bytes?)$/i;

/** Reads `16 GB`, `16GiB` or `1.5g`. GB is 10^9 bytes and GiB 2^30. A bare number is ambiguous, so it is refused. */
export function parseSize(text: string): number {
  const match = SIZE.exec(text.trim());
  const power = match?.[2] ? "kmgt".indexOf(match[2].toLowerCase()) + 1 : 0;
  const bytes = Math.floor(Number(match?.[1]) * (match?.[3] ? 1024 : 1000) ** power);
  if (!Number.isSafeInteger(bytes)) {
    throw new TitanError("invalid_input", `"${text}" is not a size`, {
      hint: "Write a number with a unit, such as 16 GB, 1.5 GiB or 512 MB.",
    });
  }
  return bytes;
}

/** How much memory a node may give to experts. */
export type Budget = { kind: "auto" } | { kind: "bytes"; bytes: number } | { kind: "share"; share: number };

/** Reads a size, a share of the model's expert bytes such as `25%`, or `auto`. */
export function parseBudget(text: string): Budget {
  const trimmed = text.trim();
  if (trimmed.toLowerCase() === "auto") return { kind: "auto" };
  if (!trimmed.endsWith("%")) return { kind: "bytes", bytes: parseSize(trimmed) };
  const percent = Number(trimmed.slice(0, -1));
  if (!(percent > 0 && percent <= 100)) {
    throw new TitanError("invalid_input", `"${text}" is not a share`, {
      hint: "Write a percentage above 0 and at most 100, such as 25%.",
    });
  }
  return { kind: "share", share: percent / 100 };
}

export function budgetBytes(budget: Budget, modelExpertBytes: number, autoBytes: number): number {
  if (budget.kind === "auto") return autoBytes;
  return budget.kind === "bytes" ? budget.bytes : Math.ceil(budget.share * modelExpertBytes);
}

const SECONDS_PER_UNIT: Record<string, number> = { s: 1, m: 60, h: 3600 };

/** 24 days. Node fires a timer of over 24.8 days at once. */
export const MAX_DURATION_MS = 24 * 24 * 3_600_000;

/** Reads `90s`, `10 min` or `2h`, and returns milliseconds, up to `MAX_DURATION_MS`. */
export function parseDuration(text: string): number {
  const match = /^(\d+(?:\.\d+)?)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hours?)$/.exec(text.trim().toLowerCase());
  const unit = SECONDS_PER_UNIT[match?.[2]?.[0] ?? ""];
  if (!unit) {
    throw new TitanError("invalid_input", `"${text}" is not a duration`, {
      hint: "Write a number with a unit, such as 90s, 10 min or 2h.",
    });
  }
  return Math.min(MAX_DURATION_MS, Number(match?.[1]) * unit * 1000);
}

/** Three significant digits in decimal units. Use `round: "up"` for a minimum that the user will type back. */
export function formatBytes(bytes: number, round: "nearest" | "up" = "nearest"): string {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, Math.abs(bytes))) / 3));
  const value = bytes / 1000 ** power;
  const scale = power === 0 || value >= 100 ? 1 : value >= 10 ? 10 : 100;
  const rounded = (round === "up" ? Math.floor(value * scale) + 1 : Math.round(value * scale)) / scale;
  return `${rounded} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function formatDuration(milliseconds: number): string {
  if (milliseconds < 1000) return `${Number(milliseconds.toPrecision(3))} ms`;
  const seconds = Math.round(milliseconds / 1000);
  if (seconds < 60) return `${(milliseconds / 1000).toFixed(1)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes} min ${seconds % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
