import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { log } from "../../core/log.js";
import { downloadFile } from "../../models/hub/download.js";
import { fetchListing } from "../../models/hub/listing.js";
import { parseHubName } from "../../models/hub/name.js";
import { fixture, imported } from "../import/checkpoints.js";
import { filesIn } from "../support/mock-hub.js";
import { ggufBytes, holds, hub, pull, stallAfter, useOwnHub } from "./own-hub.js";

const MODEL = await ggufBytes();
const forgetCatalog = () => rmSync(join(process.env.TITAN_HOME, "models"), { recursive: true });
const storageRanges = () => hub.requests.filter(({ isStorage }) => isStorage).map(({ range }) => range);

let warnings;
useOwnHub();
beforeEach(() => {
  hub.publish("acme/tiny", { "tiny.gguf": MODEL });
  warnings = [];
  vi.spyOn(log, "warn").mockImplementation((message) => void warnings.push(message));
});
afterEach(() => void vi.restoreAllMocks());

describe("a file that the hub will not send whole", () => {
  async function download(repo, options) {
    const listing = await fetchListing(parseHubName(repo));
    return downloadFile(listing, listing.files[0], options);
  }

  test("is asked for a gibibyte at a time, on resuming too", async () => {
    hub.publish("acme/huge", { "huge.gguf": { data: MODEL, size: 60e9 } });
    hub.send = stallAfter(1000);
    for (const stopAt of [1000, 2000]) {
      const stop = new AbortController();
      const onBytes = (done) => done === stopAt && stop.abort();
      await expect(download("acme/huge", { signal: stop.signal, onBytes })).rejects.toThrow(/aborted/);
    }
    expect(storageRanges()).toEqual([`bytes=0-${2 ** 30 - 1}`, `bytes=1000-${2 ** 30 + 999}`]);
  });

  test.each([
    ["a third and a bit", Math.ceil(MODEL.length / 3) + 7, 3],
    ["exactly half", MODEL.length / 2, 2],
    ["all but a byte", MODEL.length - 1, 2],
  ])("arrives whole in ranges of %s", async (_, rangeBytes, count) => {
    hub.maxReplyBytes = rangeBytes;
    expect(holds(await download("acme/tiny", { rangeBytes }), MODEL)).toBe(true);
    expect(storageRanges()).toHaveLength(count);
  });

  test("comes in one reply from a mirror that ignores ranges", async () => {
    hub.ignoresRanges = true;
    expect(holds(await download("acme/tiny", { rangeBytes: 1000 }), MODEL)).toBe(true);
    expect(storageRanges()).toEqual(["bytes=0-999"]);
  });
});

describe("a rate limit", () => {
  const USED_UP = { ratelimit: '"api";r=0;t=280', "ratelimit-policy": '"fixed window";"api";q=500;w=300' };

  test("is waited out, in a listing and in a download", async () => {
    const limited = new Map();
    hub.intercept = ({ path, isStorage, range }) => {
      const place = path.includes("/tree/") ? "listing" : isStorage && !range && "download";
      if (!place) return undefined;
      limited.set(place, [...(limited.get(place) ?? []), performance.now()]);
      return limited.get(place).length === 1 ? [429, { ratelimit: '"api";r=0;t=1' }] : undefined;
    };
    expect(holds(await pull("acme/tiny"), MODEL)).toBe(true);
    expect([...limited.values()].map(([first, second]) => second - first >= 1000)).toEqual([true, true]);
  });

  test.each([
    [429, USED_UP, "4 min 41 s"],
    [429, { ...USED_UP, "retry-after": "5" }, "4 min 41 s"],
    [429, { ratelimit: '"pages";r=9;t=5, "resolvers"; r=0; t=100' }, "1 min 41 s"],
    [429, { ratelimit: '"api";r=12;t=280', "retry-after": "20" }, "21.0 s"],
    [429, { date: "Mon, 02 Nov 2026 10:00:00 GMT", "retry-after": "Mon, 02 Nov 2026 10:00:30 GMT" }, "31.0 s"],
    [429, { "retry-after": "-5" }, "1.0 s"],
    [429, {}, "1.0 s"],
    [503, { "retry-after": "20" }, "21.0 s"],
  ])("with status %i and %j announces a wait of %s, which can be interrupted", async (status, headers, wait) => {
    hub.intercept = () => [status, headers];
    const stop = new AbortController();
    vi.mocked(log.warn).mockImplementation((message) => {
      warnings.push(message);
      stop.abort();
    });
    await expect(pull("acme/tiny", { signal: stop.signal })).rejects.toThrow(/aborted/);
    expect([warnings, hub.requests.length]).toEqual([[expect.stringContaining(`waiting ${wait}`)], 1]);
  });

  test("that outlasts five waits is named", async () => {
    hub.intercept = () => [429, { "retry-after": "0" }];
    await expect(pull("acme/tiny")).rejects.toThrow(/limits this machine's requests/);
    expect(hub.requests).toHaveLength(6);
  });

  test.each([
    [{ "retry-after": "7200" }, /limits this machine's requests, for another 2 h/],
    [{ "x-error-code": "EgressLimitReached" }, /download allowance/],
  ])("with %j is not waited for", async (headers, message) => {
    hub.intercept = () => [429, headers];
    await expect(pull("acme/tiny")).rejects.toThrow(message);
    expect([warnings, hub.requests.length]).toEqual([[], 1]);
  });

  test("is not waited for when the cache holds the model", async () => {
    const path = await pull("acme/tiny");
    hub.intercept = () => [429, USED_UP];
    expect(await pull("acme/tiny")).toBe(path);
    expect(warnings).toEqual([expect.stringMatching(/limits this machine's requests.*using the copy in the cache/)]);
  });
});

describe("an expired token", () => {
  beforeEach(({ task }) => {
    hub.expiredToken = `hf_${task.id}`;
  });

  test("is named once and left out for a public model", async () => {
    vi.stubEnv("HF_TOKEN", hub.expiredToken);
    expect(holds(await pull("acme/tiny"), MODEL)).toBe(true);
    expect(warnings).toEqual([expect.stringMatching(/rejects the token in HF_TOKEN.*expired/)]);
    expect(hub.requests.filter(({ token }) => token)).toHaveLength(1);
  });

  test("is the stated cause for a model that needs one, until it is renewed", async () => {
    const saved = join(process.env.HF_HOME, "token");
    writeFileSync(saved, hub.expiredToken);
    hub.token = "hf_renewed";
    const cause = { code: "permission_denied", message: expect.stringContaining(`rejects the token in ${saved}`) };
    const gated = await pull("acme/tiny").catch((error) => error);
    expect(gated).toMatchObject({ ...cause, hint: expect.stringContaining("hf auth login") });
    expect(`${gated.message} ${gated.hint}`).not.toContain(hub.expiredToken);
    hub.token = undefined;
    await expect(pull("acme/private")).rejects.toMatchObject(cause);
    writeFileSync(saved, "hf_renewed");
    hub.token = "hf_renewed";
    expect(holds(await pull("acme/tiny"), MODEL)).toBe(true);
  });

  test("is not blamed for a misspelt name, or for a refusal by storage, when the token is good", async () => {
    vi.stubEnv("HF_TOKEN", "hf_good");
    await expect(pull("acme/tinny")).rejects.toMatchObject({ hint: expect.stringContaining("Check the spelling") });
    hub.intercept = ({ isStorage }) => (isStorage ? [401, {}] : undefined);
    await expect(pull("acme/tiny")).rejects.not.toThrow(/rejects the token/);
    expect(hub.requests.filter(({ isStorage, token }) => !isStorage && !token)).toEqual([]);
  });
});

describe("a repository with SHA-256 ids", () => {
  beforeEach(() => {
    hub.objectFormat = "sha256";
  });

  test("is pulled by branch or by commit, and found in the cache by both", async () => {
    const commit = hub.publish("acme/new", { "tiny.gguf": MODEL });
    const path = await pull("acme/new");
    expect([commit.length, holds(path, MODEL), await pull(`acme/new@${commit}`)]).toEqual([64, true, path]);
    forgetCatalog();
    vi.stubEnv("HF_HUB_OFFLINE", "1");
    expect([await pull("acme/new"), await pull(`acme/new@${commit}`)]).toEqual([path, path]);
  });

  test("has its small files checked as git hashes them", async () => {
    hub.publish("acme/olmoe", filesIn(fixture("olmoe")));
    expect(holds(await pull("acme/olmoe"), (await imported(fixture("olmoe"))).file)).toBe(true);
    const config = { data: readFileSync(fixture("olmoe", "config.json")) };
    hub.publish("acme/damaged", { ...filesIn(fixture("olmoe")), "config.json": config });
    config.data[0] ^= 1;
    await expect(pull("acme/damaged")).rejects.toThrow(/config\.json .* arrived with hash/);
  });
});
