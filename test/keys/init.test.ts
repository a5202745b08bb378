import { existsSync, lstatSync, readFileSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { parseChoice } from "../../cli/choose-hosts.js";
import { loadClusterConfig, parseClusterConfig } from "../../coordinator/cluster/config.js";
import { addToClusterFile } from "../../deploy/cluster-file.js";
import { addWorkers, NEW_CLUSTER_FILE } from "../../deploy/cluster-text.js";
import { titan } from "../support/cli.js";
import { scratchDir } from "../support/scratch.js";

const read = (path) => readFileSync(path, "utf8");

function machine() {
  const [home, cwd] = [scratchDir(), scratchDir()];
  return { home, cwd, init: (...args) => titan(["init", ...args], { cwd, env: { TITAN_HOME: home } }) };
}

describe("titan init", () => {
  test("makes keys and a file, and a second run only adds", async () => {
    const { home, init } = machine();
    const first = await init("studio.local", "lab@192.0.2.7:7500", "007", "--json");
    expect(JSON.parse(first.stdout)).toMatchObject({ keys_created: true, cluster_file: join(home, "cluster.yaml") });
    const [keys, text] = [read(join(home, "keys/authority.json")), read(join(home, "cluster.yaml"))];
    const second = await init("STUDIO.local", "no", "--user", "me");
    expect(second.stdout).toContain("STUDIO.local is already listed");
    expect(read(join(home, "keys/authority.json"))).toBe(keys);
    expect(read(join(home, "cluster.yaml")).startsWith(text)).toBe(true);
    expect((await loadClusterConfig(join(home, "cluster.yaml"))).workers).toMatchObject([
      { host: "studio.local" },
      { host: "192.0.2.7", user: "lab", port: 7500 },
      { host: "007" },
      { host: "no", user: "me" },
    ]);
  });

  test("fills the file that commands read in this folder, and says when it shadows another", async () => {
    const { home, cwd, init } = machine();
    writeFileSync(join(cwd, "cluster.yaml"), "workers:\n  # - example\n");
    await init("a");
    expect(read(join(cwd, "cluster.yaml"))).toBe('workers:\n  - host: "a"\n  # - example\n');
    const { stderr } = await init("b", "--cluster", join(home, "cluster.yaml"));
    expect(stderr).toContain(`commands read ${join(cwd, "cluster.yaml")} in this folder`);
  });

  test("writes nothing after a bad host or a faulty file", async () => {
    const { home, cwd, init } = machine();
    expect(await init("a", "b;c")).toMatchObject({ code: 2, stderr: expect.stringContaining("is not a host") });
    writeFileSync(join(cwd, "cluster.yaml"), "wrokers: [a]\n");
    expect(await init("a")).toMatchObject({ code: 2, stderr: expect.stringContaining("line 1") });
    expect(read(join(cwd, "cluster.yaml"))).toBe("wrokers: [a]\n");
    expect(existsSync(join(home, "keys"))).toBe(false);
  });

  test("writes a private join file, and never over another file", async () => {
    const { cwd, init } = machine();
    const { stdout, stderr } = await init("--join-file", "join.json");
    expect(stdout + stderr).not.toContain("PRIVATE");
    expect(statSync(join(cwd, "join.json")).mode & 0o777).toBe(0o600);
    writeFileSync(join(cwd, "notes"), "mine");
    expect((await init("--join-file", "notes")).code).toBe(2);
    expect(read(join(cwd, "notes"))).toBe("mine");
  });
});

describe("adding to a cluster file", () => {
  const entry = { host: "1e3", user: "true" };

  test.each([
    NEW_CLUSTER_FILE,
    "",
    "# only a comment",
    "version: 1",
    "Workers: # mine\n- a # first\n\n# next\ncoordinator: {memory:   8 GB}\n",
    "workers:\n    - host: a\n      memory: 8 GB # why\n    # - b\ncoordinator:\n  threads: 2",
    "workers:\n  - {host: a,\n     memory: 8 GB}\n",
  ])("keeps every line of %j", (source) => {
    const text = addWorkers(source, "f", [entry]);
    expect(parseClusterConfig(text, "f").workers.at(-1)).toMatchObject(entry);
    expect(text.replace(/ *- host: "1e3"\n *user: "true"\n/, "")).toContain(source);
  });

  test.each(["workers: [a, b] # mine\n", "workers: [] # mine\n", "workers: ~ # mine\n", "{version: 1} # mine\n"])(
    "keeps the values and comments of %j",
    (source) => {
      const text = addWorkers(source, "f", [entry]);
      const { workers } = parseClusterConfig(source, "f");
      expect(parseClusterConfig(text, "f").workers).toMatchObject([...workers, entry]);
      expect(text).toContain("# mine");
    },
  );

  test("keeps JSON as JSON", () => {
    expect(JSON.parse(addWorkers('{ "workers": ["a"] }', "f", [entry]))).toEqual({ workers: ["a", entry] });
  });

  test("keeps a link, the mode and the line endings", async () => {
    const dir = scratchDir();
    writeFileSync(join(dir, "real"), "\uFEFFworkers:\r\n  - a\r\n", { mode: 0o600 });
    symlinkSync("real", join(dir, "link"));
    await addToClusterFile(join(dir, "link"), [{ host: "b", name: "A" }]);
    expect(read(join(dir, "real"))).toBe('workers:\r\n  - a\r\n  - host: "b"\r\n');
    expect(lstatSync(join(dir, "link")).isSymbolicLink()).toBe(true);
    expect(statSync(join(dir, "real")).mode & 0o777).toBe(0o600);
  });
});

test("a choice takes numbers, ranges, all or nothing", () => {
  expect(["1, 3 - 4 1", "ALL", "", "none"].map((text) => parseChoice(text, 4))).toEqual([
    [0, 2, 3],
    [0, 1, 2, 3],
    [],
    [],
  ]);
  for (const text of ["0", "5", "3-2", "x"]) expect(() => parseChoice(text, 4)).toThrow("from 1 to 4");
});
