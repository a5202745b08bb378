import { createHash } from "node:crypto";
import { once } from "node:events";
import { readdirSync, readFileSync, realpathSync, rmSync, statSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { type AddressInfo, connect } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { beforeEach, describe, expect, test, vi } from "vitest";
import { listModels } from "../../models/catalog.js";
import { resolveModel } from "../../models/resolve.js";
import { startTitan } from "../support/cli.js";
import { scratchDir } from "../support/scratch.js";
import { ggufBytes, holds, hub, pull, stallAfter, useOwnHub } from "./own-hub.js";

const MODEL = await ggufBytes();
const inCache = (...segments) => join(process.env.HF_HOME, "hub", "models--acme--tiny", ...segments);
const ranges = () => hub.downloads().map(({ range }) => range);

let commit;
useOwnHub();
beforeEach(() => {
  commit = hub.publish("acme/tiny", { "tiny.gguf": MODEL, "README.md": "A model" });
});

describe("a download", () => {
  test("lands in the standard cache layout, once, with progress", async () => {
    const onProgress = vi.fn();
    const path = await pull("acme/tiny", { onProgress });
    expect(path).toBe(inCache("snapshots", commit, "tiny.gguf"));
    expect(realpathSync(path)).toBe(realpathSync(inCache("blobs", createHash("sha256").update(MODEL).digest("hex"))));
    expect(readFileSync(inCache("refs", "main"), "utf8")).toBe(commit);
    expect(holds(path, MODEL)).toBe(true);
    expect(onProgress).toHaveBeenLastCalledWith({
      label: "pull acme/tiny",
      doneBytes: MODEL.length,
      totalBytes: MODEL.length,
    });
    expect(await pull("https://huggingface.co/acme/tiny/tree/main")).toBe(path);
    expect(ranges()).toEqual([undefined]);
  });

  test("is made once by two pulls at the same time", async () => {
    const [first, second] = await Promise.all([pull("acme/tiny"), pull("acme/tiny")]);
    expect([holds(first, MODEL), second, ranges()]).toEqual([true, first, [undefined]]);
  });

  test.each([false, true])("resumes after a stall and a cut (the server ignores ranges: %s)", async (ignoresRanges) => {
    vi.stubEnv("HF_HUB_DOWNLOAD_TIMEOUT", "0.5");
    const faults = [
      stallAfter(5000),
      (response, bytes) => response.write(bytes.subarray(0, 9000), () => response.socket.end()),
    ];
    const { send } = hub;
    Object.assign(hub, { ignoresRanges, send: (...args) => (faults.shift() ?? send)(...args) });
    expect(holds(await pull("acme/tiny"), MODEL)).toBe(true);
    expect(ranges().slice(0, 2)).toEqual([undefined, "bytes=5000-"]);
    expect(ranges()).toHaveLength(3);
  });

  test.each([
    ["SIGINT", 130],
    ["SIGKILL", null],
  ])("resumes in the next run after %s", async (signal, code) => {
    const { send } = hub;
    hub.send = stallAfter(70_000);
    const { child, done } = startTitan(["pull", "acme/tiny"]);
    const partialBytes = () => statSync(inCache("blobs", readdirSync(inCache("blobs"))[0])).size;
    await expect.poll(partialBytes, { timeout: 60_000 }).toBe(70_000);
    child.kill(signal as NodeJS.Signals);
    expect(await done).toMatchObject({ code, stdout: "" });
    expect(await listModels()).toEqual([]);
    hub.send = send;
    expect(holds(await pull("acme/tiny"), MODEL)).toBe(true);
    expect(ranges()).toEqual([undefined, "bytes=70000-"]);
  });

  test("with a wrong byte is refused and removed, and the next one works", async () => {
    const { send } = hub;
    hub.send = (response, bytes) => send(response, Buffer.from(bytes).fill(~bytes[99_000], 99_000, 99_001));
    await expect(pull("acme/tiny")).rejects.toThrow(/tiny\.gguf .* arrived with hash/);
    expect(readdirSync(inCache("blobs"))).toEqual([]);
    hub.send = send;
    expect(holds(await pull("acme/tiny"), MODEL)).toBe(true);
  });
});

describe("the hub's variables", () => {
  test.each([
    ["HF_HUB_CACHE", ""],
    ["HUGGINGFACE_HUB_CACHE", ""],
    ["XDG_CACHE_HOME", "huggingface/hub"],
  ])("%s moves the cache", async (name, below) => {
    const folder = scratchDir();
    vi.stubEnv(name, folder);
    if (below) vi.stubEnv("HF_HOME", undefined);
    expect(await pull("acme/tiny")).toBe(join(folder, below, "models--acme--tiny/snapshots", commit, "tiny.gguf"));
  });

  test.each([
    ["HF_TOKEN", () => vi.stubEnv("HF_TOKEN", "hf_example")],
    ["a saved login", () => writeFileSync(join(process.env.HF_HOME, "token"), "\uFEFFhf_example\r\n")],
  ])("%s opens a gated model, and goes to the hub alone", async (_, logIn) => {
    hub.token = "hf_example";
    await expect(pull("acme/tiny")).rejects.toThrow(/acme\/tiny is gated/);
    logIn();
    expect(holds(await pull("acme/tiny"), MODEL)).toBe(true);
    expect(hub.requests.filter(({ isStorage, token }) => isStorage && token)).toEqual([]);
  });

  test("HTTP_PROXY carries every request, unless NO_PROXY names the host", async ({ onTestFinished }) => {
    const tunnels = [];
    const proxy = createServer().on("connect", ({ url }, client) => {
      const server = connect(Number(url.split(":")[1]), "127.0.0.1", () => client.write("HTTP/1.1 200 OK\r\n\r\n"));
      tunnels.push(url);
      pipeline(client, server, client, () => {});
    });
    await once(proxy.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => void proxy.close());
    vi.stubEnv("HTTP_PROXY", `127.0.0.1:${(proxy.address() as AddressInfo).port}`).stubEnv("no_proxy", "127.0.0.1");
    await pull("acme/tiny");
    expect(tunnels).toEqual([]);
    vi.stubEnv("no_proxy", undefined).stubEnv("HF_HOME", scratchDir());
    expect(holds(await pull("acme/tiny"), MODEL)).toBe(true);
    // The hub and its storage.
    expect(new Set(tunnels).size).toBe(2);
    vi.stubEnv("HTTP_PROXY", "socks5://127.0.0.1");
    await expect(pull("acme/other")).rejects.toThrow(/HTTP_PROXY is not the address of an HTTP proxy/);
  });

  test("HF_HUB_OFFLINE uses the cache and sends nothing", async () => {
    const path = await pull("acme/tiny");
    rmSync(join(process.env.TITAN_HOME, "models"), { recursive: true });
    hub.requests.length = 0;
    vi.stubEnv("HF_HUB_OFFLINE", "1");
    expect(await pull("acme/tiny")).toBe(path);
    await expect(pull("acme/other")).rejects.toThrow(/not in the cache, and HF_HUB_OFFLINE/);
    expect(hub.requests).toEqual([]);
  });
});

describe("without the hub", () => {
  test("a model that was pulled still resolves and pulls", async () => {
    const path = await pull("acme/tiny");
    await hub.close();
    expect([await resolveModel("acme/tiny"), await pull("acme/tiny")]).toEqual([path, path]);
  });

  test("the error says how to name a local model", async () => {
    await hub.close();
    const { code, stderr } = await startTitan(["pull", "acme/tiny"]).done;
    expect([code, stderr]).toEqual([
      1,
      expect.stringMatching(/^error: cannot reach the model hub .*\n {2}hint: .*model\.gguf\.\n$/),
    ]);
  });
});
