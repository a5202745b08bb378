import { existsSync, readFileSync, realpathSync } from "node:fs";
import { dirname, join } from "node:path";
import { TitanError } from "../../core/errors.js";

const BUILD_ONLY = /^(cmake-js|node-addon-api|@types\/.*)$/;

/** Where Node looks for a package that is imported in `from`, nearest first. */
function candidates(name: string, from: string): string[] {
  const here = join(from, "node_modules", name);
  return dirname(from) === from ? [here] : [here, ...candidates(name, dirname(from))];
}

function findPackage(name: string, from: string): string {
  const folder = candidates(name, from).find((path) => existsSync(join(path, "package.json")));
  if (folder) return realpathSync(folder);
  throw new TitanError("not_found", `the package ${name}, which ${from} needs, is missing`, {
    hint: "Install Titan again, or in a checkout run `npm ci`.",
  });
}

/** npm installs a package's peers too, unless they are optional. Optional dependencies are never needed. */
function requiredBy(folder: string): string[] {
  const manifest = JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
  const { dependencies = {}, optionalDependencies = {}, peerDependencies = {}, peerDependenciesMeta = {} } = manifest;
  const peers = Object.keys(peerDependencies).filter((name) => !peerDependenciesMeta[name]?.optional);
  return [...Object.keys(dependencies), ...peers].filter(
    (name) => !(name in optionalDependencies || BUILD_ONLY.test(name)),
  );
}

/**
 * Gathers the packages that `root` runs under one node_modules, wherever they were installed: inside it, hoisted above
 * it, or behind links. Each import finds the same package as it does here. Maps each new place to its present folder.
 */
export function layOutPackages(root: string): Map<string, string> {
  const layout = new Map([[".", realpathSync(root)]]);
  for (const [place, folder] of layout) {
    for (const name of requiredBy(folder)) {
      const wanted = findPackage(name, folder);
      const found = candidates(name, place).find((path) => layout.has(path));
      if (found === undefined) layout.set(join("node_modules", name), wanted);
      else if (layout.get(found) !== wanted) layout.set(join(place, "node_modules", name), wanted);
    }
  }
  layout.delete(".");
  return layout;
}
