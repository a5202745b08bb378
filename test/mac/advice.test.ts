import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { afterEach, expect, test, vi } from "vitest";
import { localNetworkHint } from "../../coordinator/cluster/local-network-macos.js";
import { serviceFinding } from "../../deploy/doctor/checks.js";
import { ExpertStore } from "../../worker/store/expert-store.js";
import { scratchDir } from "../support/scratch.js";

// Linux has no way to have a folder refused as macOS's privacy control refuses it.
vi.mock("node:fs/promises", { spy: true });
afterEach(() => {
  vi.unstubAllGlobals();
  vi.unstubAllEnvs();
});

async function refusal(platform, code) {
  const dir = join(scratchDir(), "store");
  vi.stubGlobal("process", { ...process, platform });
  vi.mocked(mkdir).mockRejectedValueOnce(Object.assign(new Error(`${code}: mkdir`), { code }));
  return ExpertStore.open(dir).catch((error) => error);
}

test("a store that macOS denies names Full Disk Access and the binary, in the worker's error and in the doctor", async () => {
  const error = await refusal("darwin", "EPERM");
  expect(error.code).toBe("permission_denied");
  expect(error.hint).toContain(`add ${process.execPath} in System Settings > Privacy & Security > Full Disk Access`);
  const crashing = { service: "launchd-daemon", running: false };
  expect(serviceFinding("darwin", crashing, false, error)).toMatchObject({ verdict: "fail", fix: error.hint });
});

test.each([
  ["darwin", "EACCES"],
  ["linux", "EPERM"],
])("on %s, %s is no matter of Full Disk Access", async (platform, code) => {
  expect((await refusal(platform, code)).hint).toContain("mounted");
});

test("a detached job with no route is not told to allow a terminal that it does not have", () => {
  expect(localNetworkHint("darwin")).toContain("your terminal app");
  vi.stubEnv("TITAN_DETACHED", "1");
  expect(localNetworkHint("darwin")).toContain("without --detach");
  expect(localNetworkHint("linux")).toBeUndefined();
});
