import { z } from "zod";
import { FaultAt, mapping, text } from "../../core/yaml-schema.js";
import type { ModelLayout } from "../../models/layout.js";
import { formatRanges, parseRanges } from "./expert-ranges.js";
import type { Stage } from "./placement.js";

/** `blocks` is a range such as `0-11`, or `none`. */
export const stageEntries: z.ZodType<{ node: string; blocks: string }[]> = z.array(
  mapping({ node: text, blocks: text }),
);

export function formatBlocks({ first, end }: Omit<Stage, "node">): string {
  const blocks = Array.from({ length: end - first }, (_, at) => first + at);
  return formatRanges(blocks, Number.POSITIVE_INFINITY) || "none";
}

/** Checks the `stages` of a plan file. The coordinator's may be left out if it has no blocks. */
export function stagesIn(
  entries: z.output<typeof stageEntries>,
  { blockCount }: ModelLayout,
  nodeNamed: (name: string, path: PropertyKey[]) => number,
): Stage[] {
  const stages: Stage[] = [];
  const hint = `Give the blocks 0-${blockCount - 1} in order, one range to a node, and put the coordinator last.`;
  for (const [at, entry] of entries.entries()) {
    const fault = (key: string, message: string): FaultAt => new FaultAt(["stages", at, key], message, hint);
    const node = nodeNamed(entry.node, ["stages", at, "node"]);
    if (stages.some((stage) => stage.node === node)) throw fault("node", `${entry.node} has a stage already`);
    if (stages.at(-1)?.node === 0) throw fault("node", "this stage comes after the coordinator's");
    const first = stages.at(-1)?.end ?? 0;
    let blocks: number[];
    try {
      blocks = node === 0 && /^none$/i.test(entry.blocks) ? [] : parseRanges(entry.blocks, blockCount);
    } catch {
      throw fault("blocks", `"${entry.blocks}" is not a range of this model's blocks`);
    }
    if (blocks.some((block, rank) => block !== first + rank)) throw fault("blocks", `expected one range from ${first}`);
    stages.push({ node, first, end: first + blocks.length });
  }
  const end = stages.at(-1)?.end ?? 0;
  if (end < blockCount) throw new FaultAt(["stages"], `no stage has block ${end}`, hint);
  if (stages.every(({ node }) => node === 0)) throw new FaultAt(["stages"], "no worker has a stage", hint);
  return stages.at(-1)?.node === 0 ? stages : [...stages, { node: 0, first: end, end }];
}
