import { createInterface } from "node:readline";
import { Writable } from "node:stream";
import type { Command } from "commander";
import { TitanError } from "../core/errors.js";
import { Dialog, type Terminal } from "../deploy/ssh/dialog.js";
import { ask, confirm, hasTerminal } from "./ask.js";
import { addNodeFlags, type NodeFlags } from "./node-flags.js";
import { printable } from "./output.js";

export interface SshFlags extends NodeFlags {
  acceptNewHostKeys?: boolean;
}

export function addSshFlags(command: Command): Command {
  return addNodeFlags(command).option(
    "--accept-new-host-keys",
    "trust hosts not yet in known_hosts; a changed key is still refused",
  );
}

/** Reads a line exactly as typed, without showing it. */
function askSecret(question: string): Promise<string> {
  const nowhere = new Writable({ write: (_chunk, _encoding, done) => done() });
  const reader = createInterface({ input: process.stdin, output: nowhere, terminal: true, historySize: 0 });
  process.stderr.write(question);
  return new Promise<string>((resolve, reject) => {
    reader.once("line", resolve).once("close", () => reject(new TitanError("cancelled", "interrupted")));
  }).finally(() => {
    reader.close();
    process.stderr.write("\n");
  });
}

const terminal: Terminal = {
  confirm: (question) => confirm(printable(question)),
  ask: (question, { secret }) => (secret ? askSecret : ask)(printable(question)),
};

export function openDialog({ acceptNewHostKeys }: SshFlags): Dialog {
  const print = (line: string): void => void process.stderr.write(`${printable(line)}\n`);
  return new Dialog({ terminal: hasTerminal() ? terminal : undefined, print, acceptNewHostKeys });
}
