import { stat } from "node:fs/promises";
import { stringify } from "yaml";
import { z } from "zod";
import { TitanError } from "../../core/errors.js";
import { nearest, sameName } from "../../core/nearest.js";
import { readTextFile } from "../../core/text-file.js";
import { textOf } from "../../core/text-of.js";
import { MiB } from "../../core/units.js";
import type { YamlFormat } from "../../core/yaml-file.js";
import { checked, FaultAt, integer, isMapping, mapping, text } from "../../core/yaml-schema.js";
import type { ExpertLayer, ModelLayout } from "../../models/layout.js";
import { formatRanges, parseRanges } from "./expert-ranges.js";
import { type Owners, ownersOf, type Placement, type Stage } from "./placement.js";
import { formatBlocks, stageEntries, stagesIn } from "./stage-file.js";

const VERSION = 1;
const MAX_BYTES = 4 * MiB;
const HEADER = `# A Titan placement: pass it as --placement FILE. You may edit it.\n`;
const LAYERS_NOTE = `# In each layer, "experts" gives every expert to one node, and each entry of "replicas" adds the next owner to try.\n`;
const STAGES_NOTE = "# Each stage starts where the one before it ends. The coordinator's is last.\n";

/** Memory is not in the file: it follows from the budgets of each run. */
export function formatPlanFile(layout: ModelLayout, placement: Placement): string {
  const file = (note: string, content: object): string =>
    HEADER + note + stringify({ version: VERSION, model: layout.name || undefined, ...content }, { lineWidth: 0 });
  const stages = placement.stages?.map((stage) => ({
    node: placement.nodes[stage.node]?.name,
    blocks: formatBlocks(stage),
  }));
  if (stages) return file(STAGES_NOTE, { stages });
  const layers = ownersOf(layout, placement).map((owners, at) => {
    const ranks = Array.from({ length: Math.max(...owners.map((nodes) => nodes.length)) }, (_, rank) => {
      const entries = placement.nodes.flatMap(({ name }, node): [string, string][] => {
        const experts = [...owners.keys()].filter((expert) => owners[expert]?.[rank] === node);
        return experts.length > 0 ? [[name, formatRanges(experts, owners.length)]] : [];
      });
      return new Map(entries);
    });
    return {
      layer: layout.layers[at]?.index,
      experts: ranks[0],
      ...(ranks.length > 1 && { replicas: ranks.slice(1) }),
    };
  });
  return file(LAYERS_NOTE, { layers });
}

/** Refuses to put a plan in the place of anything else, such as the model or the cluster file. */
export async function checkReplaceable(path: string): Promise<void> {
  const info = await stat(path).catch(() => undefined);
  if (!info) return;
  const content =
    info.isFile() && info.size <= MAX_BYTES ? await readTextFile(path, "plan file", MAX_BYTES) : undefined;
  if (content === "" || /^(layers|stages):/im.test(content ?? "")) return;
  throw new TitanError("invalid_input", `${path} exists and is not a plan file`, {
    hint: "Give -o a new file's name.",
  });
}

const ranges = z.preprocess(
  (value) =>
    Array.isArray(value) ? value.map(textOf).join(" ") : typeof value === "number" ? `${value}` : (value ?? ""),
  z.string(),
);
const byNode = z.record(z.string(), ranges);
const entry = mapping({
  layer: integer(0, 1e6),
  experts: byNode,
  replicas: z.preprocess((value) => (isMapping(value) ? [value] : value), z.array(byNode)).optional(),
});

function nodeNamed(names: string[], name: string, path: PropertyKey[]): number {
  const node = names.findIndex((known) => sameName(known, name));
  if (node >= 0) return node;
  throw new FaultAt(path, "unknown node", `Did you mean "${nearest(name, names)}"? The nodes are ${names.join(", ")}.`);
}

function ownersIn(
  written: z.output<typeof entry>,
  layer: ExpertLayer,
  names: string[],
  place: PropertyKey[],
): number[][] {
  const owners = Array.from({ length: layer.expertCount }, (): number[] => []);
  for (const [rank, shares] of [written.experts, ...(written.replicas ?? [])].entries()) {
    for (const [name, list] of Object.entries(shares)) {
      const path = [...place, ...(rank === 0 ? ["experts"] : ["replicas", rank - 1]), name];
      const node = nodeNamed(names, name, path);
      for (const expert of FaultAt.around(path, () => parseRanges(list, layer.expertCount))) {
        const nodes = owners[expert] ?? [];
        const holder = nodes.find((other) => rank === 0 || other === node);
        if (holder !== undefined) {
          throw new FaultAt(path, `${names[holder]} already has expert ${expert}`, "List another node under replicas.");
        }
        nodes.push(node);
      }
    }
    const unowned = [...owners.keys()].filter((expert) => owners[expert]?.length === 0);
    if (unowned.length > 0) {
      const message = `no node has expert ${formatRanges(unowned, Number.POSITIVE_INFINITY)} of layer ${layer.index}`;
      throw new FaultAt([...place, "experts"], message, "Give every expert to one node.");
    }
  }
  return owners;
}

/** Reads a plan file into owners or stages, with nodes numbered as in `names`. */
export function planFileFormat(layout: ModelLayout, names: string[]): YamlFormat<Owners | { stages: Stage[] }> {
  const hint = "Check that the file was made for this model; `titan plan MODEL -o FILE` writes a new one.";
  const schema = checked(
    mapping({ model: text.optional(), layers: z.array(entry).optional(), stages: stageEntries.optional() }),
    ({ layers, stages }) => {
      if (stages && layers) throw new FaultAt(["stages"], "the file has both layers and stages", "Keep one.");
      if (stages) return { stages: stagesIn(stages, layout, (name, path) => nodeNamed(names, name, path)) };
      if (!layers) throw new FaultAt(["layers"], "missing", hint);
      const owners = new Map<number, number[][]>();
      for (const [at, written] of layers.entries()) {
        const layer = layout.layers.find(({ index }) => index === written.layer);
        if (!layer) throw new FaultAt(["layers", at], `the model has no experts in layer ${written.layer}`, hint);
        if (owners.has(layer.index))
          throw new FaultAt(["layers", at], `layer ${layer.index} appears twice`, "Keep one.");
        owners.set(layer.index, ownersIn(written, layer, names, ["layers", at]));
      }
      return layout.layers.map(({ index }) => {
        const found = owners.get(index);
        if (!found) throw new FaultAt(["layers"], `layer ${index} is missing`, hint);
        return found;
      });
    },
  );
  return { what: "plan file", version: VERSION, maxBytes: MAX_BYTES, schema };
}
