import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { packageRoot } from "../../core/paths.js";

const MANUAL = readdirSync(join(packageRoot, "docs")).filter((name) => name.endsWith(".md"));
const PAGES = ["README.md", "benchmarks/README.md", ...MANUAL.map((name) => `docs/${name}`)];
const { include } = JSON.parse(readFileSync(join(packageRoot, "tsconfig.json"), "utf8"));
const FILES = include.flatMap((folder) =>
  readdirSync(join(packageRoot, folder), { recursive: true }).map((file) => join(folder, file)),
);

const proseOf = (path) => readFileSync(join(packageRoot, path), "utf8").replace(/^```[\s\S]*?^```/gm, "");
const linksOf = (page) => [...proseOf(page).matchAll(/\]\((?!https?:)([^)]+)\)/g)].map(([, link]) => link);

/** As GitHub makes them from headings. */
const anchorsOf = (page) =>
  [...proseOf(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

function resolves(page, link) {
  const [file, anchor] = link.split("#");
  const target = file ? join(dirname(page), file) : page;
  return existsSync(join(packageRoot, target)) && (!anchor || anchorsOf(target).includes(anchor));
}

test.each(PAGES)("every link of %s leads to a file and a heading", (page) => {
  expect(linksOf(page).filter((link) => !resolves(page, link))).toEqual([]);
});

test("the README links to every page of the manual", () => {
  const linked = linksOf("README.md");
  expect(MANUAL.filter((name) => !linked.includes(`docs/${name}`))).toEqual([]);
});

test("every source file that the architecture page names exists", () => {
  const page = "docs/architecture.md";
  const named = [...proseOf(page).matchAll(/`([\w./-]+\.(?:ts|cpp|h|proto))`/g)].map(([, path]) => path);
  expect(named.filter((path) => !FILES.some((file) => `/${file}`.endsWith(`/${path}`)))).toEqual([]);
});
