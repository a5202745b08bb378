import { stat } from "node:fs/promises";
import { resolve } from "node:path";
import { type Command, Option } from "commander";
import { reachWorkers } from "../../coordinator/inference/load.js";
import { TitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { expandHome } from "../../core/paths.js";
import { formatBytes } from "../../core/units.js";
import { fitPlan } from "../../lab/quality/quantize/fit.js";
import { ImportanceMatrix } from "../../lab/quality/quantize/importance.js";
import { loadPlan, parseRule, type Rule } from "../../lab/quality/quantize/plan.js";
import { bitsPerWeight, parseTarget, TARGET_TYPES } from "../../lab/quality/quantize/target-types.js";
import { CLASS_NAMES } from "../../lab/quality/quantize/tensor-classes.js";
import {
  applyPlan,
  checkRules,
  readSourceModel,
  type SourceModel,
  type Variant,
} from "../../lab/quality/quantize/variant.js";
import { writeVariant } from "../../lab/quality/quantize/write-variant.js";
import { commaList, flagValue } from "../../library/parsers.js";
import { readLayout } from "../../models/read-layout.js";
import { addClusterFlags, type ClusterFlags } from "../cluster-flags.js";
import { interruptSignal } from "../exit.js";
import { MODEL_HELP, resolveModelArgument } from "../model-argument.js";
import { printJson } from "../output.js";
import { showProgress } from "../progress.js";
import { formatQuantizeReport, quantizeReport } from "../quantize-report.js";

interface Flags extends ClusterFlags {
  output?: string;
  type?: Rule["type"];
  plan?: string;
  set?: Rule[];
  fit?: boolean;
  imatrix?: string;
  dryRun?: boolean;
  yes?: boolean;
  json?: boolean;
}

const EXAMPLES = `
Classes: ${CLASS_NAMES.join(", ")}. Routers and norms stay as they are.
Types: ${TARGET_TYPES.join(", ")}, keep.
Rules apply in the order --type, --plan, --set, and a later one overrules an earlier one.

Examples:
  titan quantize model.gguf --set experts=q4_k --set expert_down:0-3=q6_k -o small.gguf
  titan quantize model.gguf --plan plan.yaml --imatrix imatrix.gguf --dry-run
  titan quantize model.gguf --fit -o fits.gguf`;

/** An earlier GGUF is replaced, unless it is one of this command's inputs. */
async function checkOutput(path: string, inputs: string[]): Promise<void> {
  const existing = await stat(path).catch(() => undefined);
  if (!existing) return;
  const isInput = (await Promise.all(inputs.map((input) => stat(input)))).some(
    ({ dev, ino }) => dev === existing.dev && ino === existing.ino,
  );
  if (!isInput && existing.isFile() && (existing.size === 0 || /\.gguf$/i.test(path))) return;
  throw new TitanError("invalid_input", `${path} ${isInput ? "is an input of this command" : "is not a .gguf file"}`, {
    hint: "Give --output the name of a new file, such as small.gguf.",
  });
}

async function fitted(source: SourceModel, flags: Flags): Promise<Variant> {
  const cluster = await reachWorkers(flags);
  try {
    const hasImportance = flags.imatrix !== undefined;
    const { variant, budgetBytes } = await fitPlan(source, cluster, { ...flags, hasImportance });
    const sizes = `${formatBytes(budgetBytes)} for experts, and this plan has ${formatBytes(variant.layout.expertBytes)}`;
    log.info(`The cluster has ${sizes}.`);
    return variant;
  } finally {
    await cluster.close();
  }
}

function checkUsage({ type, plan, set, fit, output, dryRun }: Flags): void {
  if (!(type || plan || set?.length || fit)) {
    throw new TitanError("invalid_input", "there is no plan", { hint: "Give --type, --set, --plan or --fit." });
  }
  if (!output && !dryRun) {
    throw new TitanError("invalid_input", "there is no file to write", { hint: "Give -o FILE, or --dry-run." });
  }
}

async function quantize(spec: string, flags: Flags): Promise<void> {
  checkUsage(flags);
  const signal = interruptSignal();
  const filed = flags.plan ? await loadPlan(expandHome(flags.plan)) : [];
  const imatrix = flags.imatrix === undefined ? [] : [expandHome(flags.imatrix)];
  const [importance] = await Promise.all(imatrix.map(ImportanceMatrix.open));
  const source = await readSourceModel(await readLayout(await resolveModelArgument(spec, { yes: flags.yes }, signal)));
  const path = flags.dryRun ? undefined : resolve(expandHome(flags.output ?? ""));
  if (path) await checkOutput(path, [...source.layout.files.map((file) => file.path), ...imatrix]);
  checkRules(source, filed, `the plan ${flags.plan}`);
  checkRules(source, flags.set ?? [], "--set");
  const base: Rule[] = flags.type ? [{ tensors: "all", type: flags.type }] : [];
  const variant = flags.fit
    ? await fitted(source, { ...flags, signal })
    : applyPlan(source, [...base, ...filed, ...(flags.set ?? [])]);
  if (importance) ImportanceMatrix.check(importance, variant.tensors);
  if (variant.tensors.some((tensor) => tensor.type !== tensor.source.type && bitsPerWeight(tensor.source.type) < 8)) {
    log.warn(
      "the source has under 8 bits a weight, so its errors add to the new ones; start from q8_0 or bf16 if you can",
    );
  }
  if (path) {
    await writeVariant(source, variant, path, {
      importance,
      threads: flags.threads,
      onProgress: showProgress(),
      signal,
    });
  }
  const report = quantizeReport(source, variant, path);
  if (flags.json) printJson(report);
  else process.stdout.write(formatQuantizeReport(report));
}

export function register(program: Command): void {
  const addRules = (text: string, earlier: Rule[] = []): Rule[] => [
    ...earlier,
    ...commaList(text).map(flagValue(parseRule)),
  ];
  const fit = new Option("--fit", "choose the best plan whose experts all fit the cluster's memory");
  const command = program
    .command("quantize")
    .description("write a smaller variant of a model, with a type for each class of tensor and range of layers")
    .argument("<model>", MODEL_HELP)
    .option("-o, --output <file>", "the GGUF to write")
    .option("--type <type>", "the type of every class", flagValue(parseTarget))
    .option("--plan <file>", "rules in a YAML file")
    .option("--set <rule>", "CLASS=TYPE or CLASS:LAYERS=TYPE; repeat it, or join rules with commas", addRules)
    .addOption(fit.conflicts(["type", "plan", "set", "capacity"]))
    .option("--imatrix <file>", "an importance matrix from llama-imatrix")
    .option("--dry-run", "give the size, and write nothing")
    .option("-y, --yes", "download a large model without asking")
    .option("--json", "print JSON");
  addClusterFlags(command).addHelpText("after", EXAMPLES).action(quantize);
}
