// `npm start [-- MODEL [FLAGS]]`: one answer, with two workers on this machine.
import { Command } from "commander";
import { TitanError, toTitanError } from "../core/errors.js";
import { register } from "./commands/run.js";
import { interruptSignal, runToExit } from "./exit.js";
import { resolveModelArgument } from "./model-argument.js";

const MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct:q8_0";
const PROMPT = "In three sentences, why is the sky blue?";

async function pullDemoModel(): Promise<string> {
  try {
    return await resolveModelArgument(MODEL, {}, interruptSignal());
  } catch (thrown) {
    const error = toTitanError(thrown);
    const hint = `${error.hint ?? ""} To use a model on this machine instead: npm start -- path/to/model.gguf`;
    throw new TitanError(error.code, error.message, { hint: hint.trim(), cause: error });
  }
}

await runToExit(async () => {
  const given = process.argv.slice(2);
  const model = given[0] && !given[0].startsWith("-") ? given.shift() : await pullDemoModel();
  const has = (...flags: string[]): boolean => given.some((word) => flags.includes(word.split("=")[0] ?? ""));
  const workers = has("--cluster", "--nodes", "--stock") ? [] : ["--local-workers", "2"];
  if (!has("-p", "--prompt")) process.stderr.write(`Prompt: ${PROMPT}\n`);
  const program = new Command("titan").exitOverride();
  register(program);
  const words = ["run", model ?? "", "-p", PROMPT, "-n", "128", "--temp", "0", ...workers, ...given];
  await program.parseAsync(words, { from: "user" });
});
