import type { ExpertLayer } from "../../models/layout.js";

/** The smallest slot cache for these layers: one layer's k experts, and at least one slot of every size class. */
export function minimumArenaBytes(layers: ExpertLayer[]): number {
  const sizeClass = (layer: ExpertLayer): string => layer.parts.map((p) => [p.type, p.columns, p.rows]).join(" ");
  const classes = new Map(layers.map((layer) => [sizeClass(layer), layer.bytesPerExpert]));
  const oneOfEach = [...classes.values()].reduce((sum, bytes) => sum + bytes, 0);
  return Math.max(oneOfEach, ...layers.map((layer) => layer.expertsUsed * layer.bytesPerExpert));
}
