import { resolve } from "node:path";
import { TitanError, toTitanError } from "../../../core/errors.js";
import { expandHome } from "../../../core/paths.js";
import { readHeader } from "../../../models/gguf/reader.js";
import { fileSource } from "../../../models/gguf/source.js";
import { partCount, partPaths } from "../../../models/gguf/split.js";
import { addon } from "../../../native/addon.js";
import type { ContextOptions, ModelOptions, Probe } from "../../../native/engine.js";
import type { LoadOptions } from "../options.js";

/** Models of one family pad their vocabularies to different sizes. */
const MAX_PADDING_TOKENS = 256;
const HINT = "Choose a small GGUF of the same family, or use --speculate ngram.";

/** A draft model that fits its target. It stays whole on the coordinator. */
export interface DraftFile {
  model: ModelOptions;
  context: ContextOptions;
  /** Its weights, KV cache and activations. */
  bytes: number;
}

function vocabularyFault(draft: Probe, target: Probe): string | undefined {
  const [own, wanted] = [draft.vocabularySize(), target.vocabularySize()];
  if (Math.abs(own - wanted) > MAX_PADDING_TOKENS) return `it has ${own} tokens, and the model has ${wanted}`;
  for (let token = 0; token < Math.min(own, wanted); token++) {
    const [a, b] = [draft.piece(token, true), target.piece(token, true)];
    if (!a.equals(b)) return `its token ${token} is ${JSON.stringify(`${a}`)}, not ${JSON.stringify(`${b}`)}`;
  }
  return undefined;
}

/** Reads no weights. Refuses a model that cannot draft for `target`. */
export async function inspectDraftFile(
  file: string,
  target: Probe,
  { backend = "auto" }: LoadOptions,
  context: ContextOptions,
): Promise<DraftFile> {
  const path = resolve(expandHome(file));
  let probe: Probe | undefined;
  try {
    const { metadata } = await readHeader(await fileSource(path));
    const paths = partCount(metadata) > 1 ? partPaths(path) : [path];
    const model = { paths, backend, stock: false, repack: true, shardedLayers: [] };
    probe = await addon().loadProbe(model);
    const fault = vocabularyFault(probe, target);
    if (fault) throw new TitanError("invalid_input", `${path} has another vocabulary: ${fault}`);
    if (!probe.rollsBack()) throw new TitanError("unsupported", `${path} is recurrent, so it cannot take a guess back`);
    const { denseBytes, kvBytes, activationBytes } = await probe.predictMemory(context);
    return { model, context, bytes: denseBytes + kvBytes + activationBytes };
  } catch (thrown) {
    const { code, message } = toTitanError(thrown);
    throw new TitanError(code, `the draft model: ${message}`, { hint: HINT });
  } finally {
    probe?.dispose();
  }
}
