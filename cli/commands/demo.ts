import { Command } from "commander";
import { TitanError, toTitanError } from "../../core/errors.js";
import { isCheckout } from "../../core/paths.js";
import { isEngineBuilt } from "../../native/locations.js";
import { interruptSignal } from "../exit.js";
import { installEngine } from "../install/engine.js";
import { MODEL_HELP, resolveModelArgument } from "../model-argument.js";
import { register as registerRun } from "./run.js";

const MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct:q8_0";
const PROMPT = "In three sentences, why is the sky blue?";

const HELP = `
Without a model it fetches ${MODEL}, a download of 2.7 GB.
It takes the flags of \`titan run\`, after the model.

Examples:
  titan demo
  titan demo model.gguf -p "Hello" -n 32`;

async function pullDemoModel(): Promise<string> {
  try {
    return await resolveModelArgument(MODEL, {}, interruptSignal());
  } catch (thrown) {
    const error = toTitanError(thrown);
    const command = isCheckout ? "npm start --" : "titan demo";
    const hint = `${error.hint ?? ""} To use a model on this machine instead: ${command} path/to/model.gguf`;
    throw new TitanError(error.code, error.message, { hint: hint.trim(), cause: error });
  }
}

/** `given` is the model, if there is one, and then flags for `run`. */
async function demo(given: string[]): Promise<void> {
  if (!isEngineBuilt()) installEngine();
  const model = given[0] && !given[0].startsWith("-") ? given.shift() : await pullDemoModel();
  const has = (...flags: string[]): boolean => given.some((word) => flags.includes(word.split("=")[0] ?? ""));
  const workers = has("--cluster", "--nodes", "--stock") ? [] : ["--local-workers", "2"];
  if (!has("-p", "--prompt")) process.stderr.write(`Prompt: ${PROMPT}\n`);
  const program = new Command("titan").exitOverride();
  registerRun(program);
  const words = ["run", model ?? "", "-p", PROMPT, "-n", "128", "--temp", "0", ...workers, ...given];
  await program.parseAsync(words, { from: "user" });
}

export function register(program: Command): void {
  const command = program
    .command("demo")
    .description("answer a prompt with two workers on this machine")
    .argument("[model]", MODEL_HELP)
    .allowUnknownOption()
    .allowExcessArguments()
    .addHelpText("after", HELP)
    .action(() => demo([...command.args]));
}
