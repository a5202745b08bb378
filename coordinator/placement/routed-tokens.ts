import type { ExpertLayer } from "../../models/layout.js";
import { scatter } from "./scatter.js";

/** A layer's mean cost over this many tokens is good to a few percent. */
const SAMPLE_COUNT = 384;

/** A chosen expert: its place among the layer's experts, from 0 to 1, and the draw that decides whether it hits. */
type Choice = { place: number; luck: number };

const samplesByShape = new Map<string, Choice[][]>();

/** The same tokens price every placement, so chance favours none. Each token's picks are sorted by place. */
export function routedTokens({ expertCount, expertsUsed }: ExpertLayer): Choice[][] {
  const shape = `${expertCount} ${expertsUsed}`;
  const samples =
    samplesByShape.get(shape) ??
    Array.from({ length: SAMPLE_COUNT }, (_, token) => {
      const experts = new Set<number>();
      for (let draw = 0; experts.size < Math.min(expertsUsed, expertCount); draw++) {
        experts.add(Math.floor(scatter(1, token, draw) * expertCount));
      }
      const picks = [...experts].map((expert, rank) => ({
        place: (expert + scatter(2, token, rank)) / expertCount,
        luck: scatter(3, token, rank),
      }));
      return picks.sort((a, b) => a.place - b.place);
    });
  samplesByShape.set(shape, samples);
  return samples;
}
