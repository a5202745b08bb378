import { execFileSync, spawnSync } from "node:child_process";
import { copyFileSync, mkdirSync, rmSync, symlinkSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { packageRoot } from "../../core/paths.js";
import { startTitan, titan } from "../support/cli.js";
import { generatedModel } from "../support/generated-models.js";
import { until } from "../support/network/tools.js";
import { scratchDir } from "../support/scratch.js";

const model = await generatedModel("olmoe");
const CPU = ["--backend", "cpu", "--threads", 1];

async function run(args, options) {
  const { code, stdout, stderr } = await titan(["run", model, "--json", ...CPU, ...args], options);
  expect(code, stderr).toBe(0);
  return JSON.parse(stdout);
}

const isAlive = (pid) =>
  spawnSync("ps", ["-o", "stat=", "-p", pid], { encoding: "utf8" }).stdout.trim().replace(/^Z.*/, "") !== "";

describe("titan run", () => {
  const sampled = ["-n", 24, "--seed", 7, "--temp", 1, "--wire", "exact"];

  test("with workers gives stock's tokens, and accounts for each node and token", async () => {
    const stock = await run(["-p", "hello", ...sampled, "--stock"]);
    const result = await run([...sampled, "--local-workers", 2, "--memory", "20%", "--no-hedge"], {
      input: "\uFEFFhello",
    });
    expect(result.tokens).toEqual(stock.tokens);
    expect(result).toMatchObject({ text: stock.text, prompt_tokens: stock.prompt_tokens, finish_reason: "length" });
    expect(result.tokens).toHaveLength(24);
    expect(Math.min(result.ttft_ms, result.prompt_tps, result.gen_tps)).toBeGreaterThan(0);
    expect(result.nodes.map(({ name, backend }) => `${name} ${backend}`)).toEqual([
      "coordinator cpu",
      "local-1 cpu",
      "local-2 cpu",
    ]);
    const total = (field, rows = result.nodes) => rows.reduce((sum, row) => sum + row[field], 0);
    expect(total("expert_rows")).toBe(stock.nodes[0].expert_rows);
    for (const node of result.nodes) {
      expect(Math.min(node.expert_rows, node.wire_bytes, node.peak_rss_bytes)).toBeGreaterThan(0);
      expect(node.resident_bytes).toBeLessThanOrEqual(node.budget_bytes);
    }
    expect(result.per_token).toHaveLength(23);
    for (const token of result.per_token) {
      expect(token.resident_hits + token.prefetch_hits + token.misses).toBe(16);
      expect(token.dense_ms + token.expert_ms + token.disk_wait_ms + token.network_wait_ms).toBeLessThanOrEqual(
        token.ms,
      );
    }
    expect(total("misses", result.per_token)).toBe(
      total(
        "misses",
        result.nodes.map((node) => node.decode),
      ),
    );
  });

  test("streams the same text, ends before a stop string, and takes a raw prompt", async () => {
    const whole = await run(["-p", "hello", "--raw", ...sampled]);
    expect(whole.prompt_tokens).toBe(4);
    const stop = / w\d+/.exec(whole.text.slice(2))[0];
    const { stdout, stderr } = await titan([
      "run",
      model,
      ...CPU,
      "-p",
      "hello",
      "--raw",
      ...sampled,
      "--stop",
      "never",
      "--stop",
      stop,
    ]);
    expect(stdout).toBe(`${whole.text.slice(0, whole.text.indexOf(stop))}\n`);
    expect(stderr).toMatch(/on cpu \(.*\ncoordinator +cpu +100%/s);
  });

  test("says when a full context has cut the answer off", async () => {
    const { stdout, stderr } = await titan([
      "run",
      model,
      ...CPU,
      "-p",
      "hello",
      "--raw",
      "--ctx",
      8,
      "--temp",
      0,
      "--json",
    ]);
    expect(JSON.parse(stdout)).toMatchObject({ finish_reason: "context", tokens: { length: 5 } });
    expect(stderr).toContain("the context of 8 tokens is full");
  });

  test.each(["SIGINT", "SIGKILL"])("leaves no process behind after %s", async (signal) => {
    const { child, output, done } = startTitan([
      "run",
      model,
      ...CPU,
      "-p",
      "hi",
      "-n",
      4000,
      "--temp",
      0,
      "--local-workers",
      2,
    ]);
    await until("the first token", () => output.stdout !== "", 60_000);
    const workers = execFileSync("pgrep", ["-P", child.pid], { encoding: "utf8" }).trim().split("\n");
    expect(workers).toHaveLength(2);
    child.kill(signal);
    const { code, stderr } = await done;
    if (signal === "SIGKILL") await until("the workers' end", () => !workers.some(isAlive));
    else expect(code).toBe(130);
    expect(workers.filter(isAlive)).toEqual([]);
    expect(stderr).not.toMatch(/error|warn/);
  });
});

test("titan chat keeps the conversation, computes only what is new, and forgets old turns when it must", async () => {
  const input = "one\r\n\r\ntwo\r\nthree\r\nfour\r\n/clear\r\none\r\n/exit\r\nunread\r\n";
  const { code, stdout, stderr } = await titan(["chat", model, ...CPU, "-n", 4, "--temp", 0, "--ctx", 96, "--json"], {
    input,
  });
  expect(code, stderr).toBe(0);
  const turns = stdout
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  expect(turns).toHaveLength(5);
  expect(turns[1].prompt_tokens).toBeGreaterThan(2 * turns[0].prompt_tokens);
  expect(turns[1].nodes[0].prefill.expert_rows).toBeLessThan(
    12 * (turns[1].prompt_tokens - turns[0].prompt_tokens + 1),
  );
  expect(turns[4]).toMatchObject({ prompt_tokens: turns[0].prompt_tokens, tokens: turns[0].tokens });
  expect(stderr).toContain("the oldest turns were forgotten");
});

describe("bad input gets one clear message", () => {
  const file = (name, make) => async () => {
    const path = join(scratchDir(), name);
    await make(path);
    return [path];
  };
  const withCluster =
    (text, ...flags) =>
    async () => {
      const path = join(scratchDir(), "cluster.yaml");
      writeFileSync(path, text);
      return [model, "--cluster", path, ...flags];
    };
  const missingPart = async () => {
    const first = await generatedModel("olmoe", { parts: 2, folder: scratchDir() });
    rmSync(first.replace("00001-of", "00002-of"));
    return [first];
  };
  const truncated = (path) => {
    copyFileSync(model, path);
    truncateSync(path, 1_000_000);
  };
  // Port 1 is reserved, and nothing listens on it.
  const unreachable = "version: 1\nworkers:\n  - { name: away, host: 127.0.0.1, port: 1 }\n";

  test.each([
    ["a missing file", file("gone.gguf", () => {}), 2, /gone\.gguf/],
    ["a truncated file", file("cut.gguf", truncated), 2, /cut\.gguf.*(truncated|cut)/],
    ["a file that is no GGUF", file("text.gguf", (path) => writeFileSync(path, "words ".repeat(99))), 2, /not a GGUF/],
    ["a missing part", missingPart, 2, /00002-of-00002/],
    ["a prompt past the context", async () => [model, "--ctx", 16], 2, /has \d+ tokens, and the context holds 16/],
    ["a budget below k experts", async () => [model, "--memory", "1kB"], 2, /105 kB/],
    ["a budget above the machine", async () => [model, "--memory", "900TB"], 2, /900 TB, is above/],
    [
      "a context that cannot fit",
      async () => [
        await generatedModel("olmoe", { context: 2 ** 24, layers: 20, experts: 4 }),
        "--ctx",
        2 ** 24,
        "--memory",
        "50%",
      ],
      2,
      /KV cache for 16777216 tokens [\d.]+ GB/,
    ],
    [
      "a typo in the cluster file",
      withCluster("version: 1\nworkers:\n  - host: a\n    memroy: 1 GB\n"),
      2,
      /4.*memroy.*"memory"/s,
    ],
    ["an unreachable worker", withCluster(unreachable, "--placement", "striped"), 1, /away.*cannot be reached/],
    ["workers with --stock", async () => [model, "--stock", "--local-workers", 1], 2, /--stock.*--local-workers/],
  ])("%s", async (_, make, exitCode, message) => {
    const { code, stdout, stderr } = await titan(["run", ...(await make()), ...CPU, "-p", "hello there"]);
    expect(stderr).toMatch(message);
    expect(stderr).toMatch(/^error: [^\n]+\n {2}hint: [^\n]+\n$/);
    expect([code, stdout]).toEqual([exitCode, ""]);
  });

  test("a worker that is away is named, and the answer comes without it", async () => {
    const { code, stdout, stderr } = await titan([
      "run",
      ...(await withCluster(unreachable)()),
      ...CPU,
      "-p",
      "hi",
      "-n",
      2,
      "--json",
    ]);
    expect(stderr).toMatch(/away.*cannot be reached.*going on without it/);
    expect([code, JSON.parse(stdout).tokens.length]).toEqual([0, 2]);
  });
});

describe("npm start", () => {
  const demo = (args, env) =>
    spawnSync(process.execPath, [join(packageRoot, "dist/cli/demo.js"), ...args.map(String)], {
      env: { ...process.env, TITAN_LOG: "info", ...env },
      encoding: "utf8",
      timeout: 100_000,
    });

  test("answers with two workers, and shows each node's share", () => {
    const { status, stderr } = demo([model, "-n", 4, ...CPU]);
    expect(status).toBe(0);
    expect(stderr).toMatch(/coordinator +cpu +[1-9]\d%.*\nlocal-1 +cpu +[1-9]\d%.*\nlocal-2 +cpu +[1-9]\d%/);
  });

  test("says how to name a local model when there is no hub", () => {
    const { status, stderr } = demo([], { HF_HUB_OFFLINE: "1", HF_HOME: scratchDir(), HF_HUB_CACHE: scratchDir() });
    expect(status).not.toBe(0);
    expect(stderr).toContain("npm start -- path/to/model.gguf");
  });

  test("names each missing prerequisite, with the command that installs it", () => {
    const bin = join(scratchDir(), "bin");
    mkdirSync(bin);
    const which = (name) => execFileSync("sh", ["-c", `command -v ${name}`], { encoding: "utf8" }).trim();
    for (const name of ["dirname", "uname", "git"]) symlinkSync(which(name), join(bin, name));
    symlinkSync(process.execPath, join(bin, "node"));
    const { status, stderr } = spawnSync("/bin/sh", [join(packageRoot, "cli/setup.sh")], {
      env: { PATH: bin },
      encoding: "utf8",
      timeout: 10_000,
    });
    expect(status).toBe(1);
    expect(stderr).toMatch(/a C\+\+20 compiler\n {2}hint: .*install.*\n.*CMake\n {2}hint: .*install cmake/);
    expect(stderr).not.toMatch(/needs (Node|git)/);
  });
});
