import { expandHome } from "../../core/paths.js";
import { loadYamlFile } from "../../core/yaml-file.js";
import { assemble, checkCapacity } from "./assemble.js";
import { predict } from "./cost-model.js";
import type { Problem } from "./facts.js";
import { planFileFormat } from "./plan-file.js";
import { leftOutOf, type Plan } from "./plan-placement.js";

/** `away` names the workers that the file may use but that are not here. Their experts fall to the next owner. */
export async function planFromFile(problem: Problem, path: string, away: string[]): Promise<Plan> {
  checkCapacity(problem);
  const names = [...problem.nodes.map(({ name }) => name), ...away];
  const written = await loadYamlFile(expandHome(path), planFileFormat(problem.layout, names));
  const missing = new Set(written.flat(2).filter((node) => node >= problem.nodes.length));
  const owners = written.map((experts) =>
    experts.map((nodes) => {
      const present = nodes.filter((node) => !missing.has(node));
      return present.length > 0 ? present : [0];
    }),
  );
  const without = [...missing].map((node) => names[node]).join(", ");
  const reason = `As ${path} says${without && `, with other nodes standing in for ${without}`}.`;
  const placement = { kind: "file" as const, reason, ...assemble(problem, owners) };
  const prediction = predict(problem, placement);
  const leftOut = leftOutOf(placement.nodes, () => "the file gives it no experts");
  return { ...placement, prediction, alternatives: [{ kind: "file", prediction }], leftOut };
}
