#!/usr/bin/env node
import { runToExit } from "./exit.js";
import { createProgram } from "./program.js";
import { RanRemotely } from "./remote-commands.js";

await runToExit(async () => {
  const program = await createProgram(process.argv[2]);
  await program.parseAsync().catch((error: unknown) => {
    if (!(error instanceof RanRemotely)) throw error;
  });
});
