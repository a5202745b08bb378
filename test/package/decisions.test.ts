import { mkdirSync, readFileSync, realpathSync, symlinkSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { expect, test } from "vitest";
import { packageRoot, titanHome } from "../../core/paths.js";
import { layOutPackages } from "../../deploy/runtime/module-layout.js";
import { usableGpus } from "../../native/build-tools/gpu-libraries.js";
import { titan } from "../support/cli.js";
import { scratchDir } from "../support/scratch.js";

/** `packages` maps a folder to the names that it depends on. */
function tree(packages) {
  const top = realpathSync(scratchDir());
  for (const [folder, names] of Object.entries(packages)) {
    mkdirSync(join(top, folder), { recursive: true });
    const dependencies = Object.fromEntries(names.map((name) => [name, "*"]));
    writeFileSync(join(top, folder, "package.json"), JSON.stringify({ dependencies }));
  }
  const layout = (root) =>
    [...layOutPackages(join(top, root))].map(([place, folder]) => [place, relative(top, folder)]);
  return { top, layout: (root) => Object.fromEntries(layout(root)) };
}

test("hoisted packages keep the versions that they resolve to", () => {
  const { layout } = tree({
    "node_modules/titan": ["a", "@s/b", "cmake-js"],
    "node_modules/titan/node_modules/a": ["@s/b"],
    "node_modules/a": [],
    "node_modules/@s/b": ["a"],
    "node_modules/unrelated": [],
  });
  expect(layout("node_modules/titan")).toEqual({
    "node_modules/a": "node_modules/titan/node_modules/a",
    "node_modules/@s/b": "node_modules/@s/b",
    "node_modules/@s/b/node_modules/a": "node_modules/a",
  });
});

test("a linked package finds its own dependencies, and a missing one is named", () => {
  const { top, layout } = tree({ titan: ["a"], "store/node_modules/a": ["b"], "store/node_modules/b": [] });
  expect(() => layout("titan")).toThrow(/the package a, which .*titan needs, is missing/);
  mkdirSync(join(top, "titan/node_modules"));
  symlinkSync(join(top, "store/node_modules/a"), join(top, "titan/node_modules/a"));
  expect(layout("titan")).toEqual({
    "node_modules/a": "store/node_modules/a",
    "node_modules/b": "store/node_modules/b",
  });
});

test("a GPU's library is left out if what it links to is missing", () => {
  expect(usableGpus(["cuda", "vulkan"], (library) => !library.includes("cublas"))).toEqual({
    gpus: ["vulkan"],
    notes: ["Leaving cuda out: install libcublas.so.13, then run `titan build`."],
  });
  expect(usableGpus([], () => true).gpus).toEqual([]);
});

test("`init` in a checkout leaves the blank example alone, and commands there read what it wrote", async () => {
  const example = readFileSync(join(packageRoot, "cluster.yaml"), "utf8");
  const init = await titan(["init", "127.0.0.1:1", "--json"], { cwd: packageRoot });
  expect([JSON.parse(init.stdout).cluster_file, init.stderr]).toEqual([titanHome("cluster.yaml"), ""]);
  expect(readFileSync(join(packageRoot, "cluster.yaml"), "utf8")).toBe(example);
  const status = await titan(["status", "--nodes", "nobody"], { cwd: packageRoot });
  expect(status.stderr).toContain(`${titanHome("cluster.yaml")} has no worker`);
});
