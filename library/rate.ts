import { InvalidArgumentError } from "commander";
import { KiB, parseSize } from "../core/units.js";

const SLOWEST_BYTES_PER_SEC = 1000;

function bytesPerSec(text: string): number {
  if (/^\d+(\.\d+)?$/.test(text)) return Number(text) * KiB;
  const bits = /^(.*?)(?:[bB]its?(?:\/s)?|BITS?(?:\/S)?|bps)$/.exec(text) ?? /^(.*[KMG])b\/s$/.exec(text);
  try {
    return bits ? parseSize(`${bits[1]}B`) / 8 : parseSize(text.replace(/(\/s(ec)?|ps)$/i, ""));
  } catch {
    throw new InvalidArgumentError("Write a rate such as 50MB/s or 400Mbit/s.");
  }
}

/** Reads `50MB/s`, `50M` or `400Mbit/s` as bytes a second. As in rsync, a bare number is KiB/s, and 0 is no limit. */
export function parseRate(text: string): number {
  const rate = bytesPerSec(text.trim());
  if (rate === 0 || rate >= SLOWEST_BYTES_PER_SEC) return rate;
  throw new InvalidArgumentError("Give at least 1kB/s, or 0 for no limit.");
}
