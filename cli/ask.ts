import { createInterface } from "node:readline/promises";
import { TitanError } from "../core/errors.js";

export function hasTerminal(): boolean {
  return Boolean(process.stdin.isTTY && process.stderr.isTTY);
}

/** Asks on the terminal. Ctrl-C and Ctrl-D cancel the command. */
export async function ask(question: string): Promise<string> {
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  const closed = new Promise<never>((_, reject) =>
    terminal.once("close", () => reject(new TitanError("cancelled", "interrupted"))),
  );
  try {
    return (await Promise.race([terminal.question(question), closed])).trim();
  } finally {
    terminal.close();
  }
}

/** Without a terminal the answer is no: a script must never hang on a question. */
export async function confirm(question: string): Promise<boolean> {
  return hasTerminal() && /^y(es)?$/i.test(await ask(`${question} [y/N] `));
}
