import { existsSync } from "node:fs";
import { mkdir } from "node:fs/promises";
import { join } from "node:path";
import { type Command, Option } from "commander";
import type { LoadOptions } from "../coordinator/inference/options.js";
import { checkFits, makePrompt } from "../coordinator/inference/prompt.js";
import { TitanError } from "../core/errors.js";
import { log } from "../core/log.js";
import { expandHome } from "../core/paths.js";
import { loadWorkload, type PromptChoice, selectPrompts, type Workload } from "../lab/common/workload.js";
import { collectTraces, tracingOptions } from "../lab/traces/collect.js";
import { INDEX_NAME } from "../lab/traces/formats/index-file.js";
import { integerIn, numberIn } from "../library/parsers.js";
import type { ModelLayout } from "../models/layout.js";
import type { Probe } from "../native/engine.js";
import { addEngineFlags, type EngineFlags } from "./engine-flags.js";
import { interruptSignal } from "./exit.js";
import { MODEL_HELP } from "./model-argument.js";
import { withModel } from "./open-model.js";
import { printable, printJson } from "./output.js";
import { addPromptChoiceFlags } from "./trace-flags.js";

const USUAL_ANSWER_TOKENS = 128;

interface Flags extends EngineFlags, PromptChoice {
  workload?: string;
  prompt?: string;
  raw?: boolean;
  output: string;
  force?: boolean;
  maxTokens?: number;
  temp: number;
  seed: number;
  json?: boolean;
}

async function workloadOf({ workload, prompt, raw }: Flags): Promise<Workload> {
  if (prompt === undefined) return loadWorkload(workload && expandHome(workload));
  const input = raw ? prompt : [{ role: "user" as const, content: prompt }];
  const prompts = [{ id: "prompt", family: "prompt", split: "fit" as const, input, followUps: [] }];
  return { outputLengths: [USUAL_ANSWER_TOKENS], prompts };
}

async function prepareFolder(folder: string, { force, stock, routeBias }: Flags): Promise<void> {
  if (stock || routeBias) {
    throw new TitanError("invalid_input", `a trace cannot be collected with ${stock ? "--stock" : "--route-bias"}`, {
      hint: "Leave the flag out: a trace is the model's own routing, as Titan's engine sees it.",
    });
  }
  if (existsSync(folder) && !existsSync(`${folder}/`)) {
    throw new TitanError("invalid_input", `${folder} is a file`, { hint: "Name a folder with -o." });
  }
  if (!force && existsSync(join(folder, INDEX_NAME))) {
    throw new TitanError("invalid_input", `${folder} already holds traces`, {
      hint: "Name another folder with -o, or replace them with --force.",
    });
  }
}

async function collect(spec: string, flags: Flags): Promise<void> {
  const signal = interruptSignal();
  const folder = expandHome(flags.output);
  await prepareFolder(folder, flags);
  const workload = await workloadOf(flags);
  const prompts = selectPrompts(workload, flags);
  const maxTokens = flags.maxTokens ?? Math.max(...workload.outputLengths);
  const sizeContext = async (probe: Probe, layout: ModelLayout): Promise<LoadOptions> => {
    let promptTokens = 0;
    for (const { input } of prompts)
      promptTokens = Math.max(promptTokens, (await makePrompt(probe, input)).tokens.length);
    const ctx = flags.ctx ?? Math.min(promptTokens + maxTokens, layout.contextLength);
    checkFits(promptTokens, ctx, layout.contextLength);
    await mkdir(folder, { recursive: true });
    return { ...tracingOptions(layout), ctx, promptTokens };
  };
  let [done, tokens] = [0, 0];
  const onPrompt = (name: string, count: number): void => {
    tokens += count;
    log.info(`${++done} of ${prompts.length}: ${name}, ${count} tokens`);
  };
  const sampling = { temperature: flags.temp, seed: flags.seed };
  const index = await withModel(spec, { ...flags, signal, sizeContext }, (model) =>
    collectTraces(model, prompts, folder, { maxTokens, sampling, signal, onPrompt }),
  );
  const { layers: L, experts: E, k: K } = index;
  if (flags.json) printJson({ version: 1, folder, L, E, K, tokens, prompts: index.prompts });
  else process.stdout.write(`${printable(folder)}\n`);
}

export function addCollectCommand(trace: Command): void {
  const command = trace
    .command("collect")
    .description("run a workload, and store each prompt's routing as a file that numpy opens")
    .argument("<model>", MODEL_HELP)
    .option("--workload <file>", "the prompts, as for `titan bench` (default: the shipped workload)")
    .addOption(new Option("-p, --prompt <text>", "one prompt in place of a workload").conflicts("workload"))
    .option("--raw", "skip the chat template for that prompt");
  addPromptChoiceFlags(command)
    .option("--limit <n>", "at most n prompts, dealt from the families in turn", integerIn(1, 2 ** 24))
    .option("-n, --max-tokens <n>", "the most tokens of an answer (default: the workload's)", integerIn(1, 2 ** 24))
    .option("--temp <t>", "the temperature", numberIn(0, 100), 0)
    .option("--seed <s>", "for sampling", integerIn(0, 2 ** 32 - 2), 1)
    .option("-o, --output <folder>", "where to write", "traces")
    .option("--force", "replace the traces that are there")
    .option("--json", "print JSON");
  addEngineFlags(command)
    .addHelpText("after", "\nExample:\n  titan trace collect model.gguf --families code,chat -n 64 -o traces")
    .action(collect);
}
