#!/usr/bin/env node
// What npm links as `titan`. It is there before the first build, which npx needs.
import { existsSync } from "node:fs";

const main = new URL("../dist/cli/main.js", import.meta.url);
if (existsSync(main)) await import(main.href);
else {
  process.stderr.write(
    "error: Titan is not built yet\n  hint: Run `npm start` in its folder, or `npm ci && npm run build`.\n",
  );
  process.exitCode = 1;
}
