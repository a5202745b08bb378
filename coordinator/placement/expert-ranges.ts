import { TitanError } from "../../core/errors.js";

/** Writes ascending experts as `0-3 7 9-10`, or `all`. */
export function formatRanges(experts: number[], expertCount: number): string {
  if (experts.length === expertCount) return "all";
  const starts = experts.filter((expert, at) => experts[at - 1] !== expert - 1);
  const ends = experts.filter((expert, at) => experts[at + 1] !== expert + 1);
  return starts.map((start, at) => (start === ends[at] ? `${start}` : `${start}-${ends[at]}`)).join(" ");
}

/** Reads what `formatRanges` writes, with commas too. */
export function parseRanges(text: string, expertCount: number): number[] {
  const hint = `Write experts from 0 to ${expertCount - 1}, such as "0-3 7", or all.`;
  const words = text
    .toLowerCase()
    .replace(/\s*[-\u2013]\s*/g, "-")
    .split(/[\s,]+/)
    .filter(Boolean);
  const experts = new Set<number>();
  for (const word of words) {
    const match = /^(\d+)(?:-(\d+))?$/.exec(word === "all" ? `0-${expertCount - 1}` : word);
    const [first, last] = [Number(match?.[1]), Number(match?.[2] ?? match?.[1])];
    if (!(first <= last)) throw new TitanError("invalid_input", `"${word}" is not an expert or a range`, { hint });
    if (last >= expertCount) throw new TitanError("invalid_input", `the layer has no expert ${last}`, { hint });
    for (let expert = first; expert <= last; expert++) experts.add(expert);
  }
  return [...experts];
}
