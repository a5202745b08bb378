import { defineConfig } from "vitest/config";
import SlowFirst from "./test/support/slow-first.js";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    reporters: ["default", "./test/support/skip-reporter.ts"],
    sequence: { sequencer: SlowFirst },
    setupFiles: ["test/support/own-home.ts"],
    testTimeout: 120_000,
    hookTimeout: 120_000,
    maxWorkers: 2,
  },
});
