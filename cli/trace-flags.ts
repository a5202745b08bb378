import { type Command, InvalidArgumentError } from "commander";
import { plainName } from "../lab/traces/predictors.js";
import { commaList, flagValue, oneOf } from "../library/parsers.js";

export const TRACES_HELP = "a folder with an index.json, or .npz, .jsonl or .csv files of one model";

/** Values between commas. The flag may be repeated, and a value that is repeated counts once. */
export function listOf<Value>(parse: (text: string) => Value): (text: string, earlier?: Value[]) => Value[] {
  return (text, earlier = []) => {
    const values = [...earlier, ...commaList(text).map(flagValue(parse))];
    if (values.length === 0) throw new InvalidArgumentError("Give at least one value.");
    return [...new Map(values.map((value) => [JSON.stringify(value), value])).values()];
  };
}

function parseSplit(text: string): string {
  return oneOf(["fit", "heldout", "all"])(plainName(text).replace("-", ""));
}

export function addPromptChoiceFlags(command: Command): Command {
  return command
    .option("--families <a,b>", "only these families of prompts", listOf(String))
    .option("--split <name>", "only the fit or the heldout prompts (default: all)", parseSplit);
}

/** As commander parses them, they are a `Selection`. */
export function addSelectionFlags(command: Command): Command {
  return addPromptChoiceFlags(command).option(
    "--phase <name>",
    "only prefill, decode, or the tokens with this code (default: all)",
  );
}
