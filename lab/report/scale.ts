import type { Axis } from "../common/document.js";

export interface Scale {
  ticks: number[];
  /** Where a value lies, in the drawing's units. */
  at(value: number): number;
}

const WANTED_TICKS = 5;

function linearTicks(low: number, high: number, whole: boolean): number[] {
  const rough = (high - low || Math.abs(high) || 1) / WANTED_TICKS;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(whole ? 1 : 0, unit * ([1, 2, 5].find((factor) => factor * unit >= rough * 0.999) ?? 10));
  const first = Math.floor(low / step + 1e-9);
  const count = Math.max(1, Math.ceil(high / step - 1e-9) - first);
  return Array.from({ length: count + 1 }, (_, at) => (first + at) * step);
}

function logTicks(low: number, high: number): number[] {
  const first = Math.floor(Math.log10(low));
  const decades = Math.max(1, Math.ceil(Math.log10(high)) - first);
  const stride = Math.ceil(decades / 6);
  const factors = high / low > 200 ? [1] : [1, 2, 5];
  const powers = Array.from({ length: Math.ceil(decades / stride) + 1 }, (_, at) => 10 ** (first + at * stride));
  const ticks = powers.flatMap((power) => factors.map((factor) => factor * power));
  const start = Math.max(
    0,
    ticks.findLastIndex((tick) => tick <= low),
  );
  return ticks.slice(
    start,
    Math.max(
      start + 1,
      ticks.findIndex((tick) => tick >= high),
    ) + 1,
  );
}

/** An axis with round ends that holds all the values, drawn between two coordinates. */
export function makeScale(axis: Omit<Axis, "label">, values: number[], from: number, to: number): Scale {
  const usable = values.filter((value) => Number.isFinite(value) && (!axis.log || value > 0));
  if (usable.length === 0) usable.push(1);
  const low = usable.reduce((a, b) => Math.min(a, b), axis.min ?? (axis.log ? Infinity : 0));
  const high = usable.reduce((a, b) => Math.max(a, b), axis.max ?? low);
  const whole = !axis.percent && high > 1 && usable.every(Number.isInteger);
  const ticks = axis.log ? logTicks(low, high) : linearTicks(low, high, whole);
  const warp = axis.log ? Math.log : (value: number): number => value;
  const start = warp(ticks[0] as number);
  const span = warp(ticks.at(-1) as number) - start || 1;
  return { ticks, at: (value) => from + ((to - from) * (warp(value) - start)) / span };
}
