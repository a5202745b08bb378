import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll } from "vitest";

// Each test file gets a state folder of its own, so none can touch the user's keys, cluster or models.
const home = mkdtempSync(join(tmpdir(), "titan-test-"));
process.env.TITAN_HOME = home;
process.env.TITAN_LOG ??= "error";
afterAll(() => rmSync(home, { recursive: true, force: true }));
