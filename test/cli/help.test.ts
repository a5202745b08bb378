import { execFileSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join, parse } from "node:path";
import { expect, test } from "vitest";
import { packageRoot } from "../../core/paths.js";
import { createProgram } from "../../dist/cli/program.js";

const family = (command) => [command, ...command.commands.flatMap(family)];
const pathOf = (command) => (command.parent ? `${pathOf(command.parent)} ${command.name()}` : command.name());

/** Each `titan ...` under "Example" in a command's help. Two spaces set off a remark. */
function examplesOf(command) {
  let help = "";
  command.configureOutput({ writeOut: (text) => (help += text) }).outputHelp();
  const section = help.split(/^Examples?:$/m)[1] ?? "";
  return section.split(/ {2,}|\n|&&/).flatMap((part) => /\btitan .*/.exec(part)?.[0].trim() ?? []);
}

const wordsOf = (line) =>
  execFileSync("sh", ["-fc", `printf '%s\\0' ${line}`], { encoding: "utf8" })
    .split("\0")
    .slice(1, -1);

/** Parses as `titan` does, every flag's value included, but runs nothing. Gives the command that would run. */
async function parseOnly(words) {
  const program = await createProgram();
  let chosen;
  for (const command of family(program)) command.configureOutput({ writeOut() {}, writeErr() {} });
  for (const command of family(program).filter(({ commands }) => commands.length === 0)) {
    command.action(() => {});
  }
  program.hook("preAction", (_, command) => {
    chosen = command;
    throw chosen;
  });
  await program.parseAsync(words, { from: "user" }).catch((thrown) => {
    if (thrown !== chosen && thrown.code !== "commander.helpDisplayed") throw thrown;
  });
  // The demo hands its words on to `run`.
  if (chosen?.name() === "demo" && chosen.args.length > 0) await parseOnly(["run", ...chosen.args]);
  return chosen && pathOf(chosen);
}

const commands = family(await createProgram());

test("every command's file is listed", () => {
  const files = readdirSync(join(packageRoot, "cli/commands")).map((file) => parse(file).name);
  expect(commands[0].commands.map((command) => command.name()).sort()).toEqual(files.sort());
});

test.each(commands.map((command) => [pathOf(command), command]))(
  "%s has an example, and each parses",
  async (path, command) => {
    const chosen = [];
    for (const example of examplesOf(command)) chosen.push(await parseOnly(wordsOf(example)));
    expect(chosen.some((other) => `${other} `.startsWith(`${path} `))).toBe(true);
  },
);

test.each(["run m --no-such-flag", "run m --memory 12", "trace stats", "up surplus", "demo m --wire x"])(
  "a wrong example would be noticed: %s",
  async (line) => {
    await expect(parseOnly(line.split(" "))).rejects.toMatchObject({ code: expect.stringMatching(/^commander\./) });
  },
);
