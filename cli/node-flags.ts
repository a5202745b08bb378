import { type Command, InvalidArgumentError } from "commander";
import { commaList } from "../library/parsers.js";

export interface NodeFlags {
  cluster?: string;
  nodes?: string[];
  json?: boolean;
}

export function parseNodes(text: string, earlier: string[] = []): string[] {
  const names = commaList(text);
  if (names.length === 0) throw new InvalidArgumentError("Name at least one worker.");
  return [...earlier, ...names];
}

export function addClusterFileFlag(command: Command): Command {
  return command.option("--cluster <file>", "the cluster file (default: ./cluster.yaml, else the one in TITAN_HOME)");
}

/** The flags of the commands that look after the cluster's machines. */
export function addNodeFlags(command: Command): Command {
  return addClusterFileFlag(command)
    .option("--nodes <a,b>", "only these nodes", parseNodes)
    .option("--json", "print JSON");
}
