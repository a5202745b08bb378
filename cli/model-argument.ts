import { type ResolveOptions, resolveModel } from "../models/resolve.js";
import { confirm } from "./ask.js";
import { showProgress } from "./progress.js";

export const MODEL_HELP = "a GGUF file, a safetensors folder, or a Hugging Face name: org/repo[@revision][:quant]";

export interface ModelFlags {
  yes?: boolean | undefined;
  type?: string | undefined;
}

/** Progress on stderr, and the question before a large download unless `--yes` has answered it. */
export function terminalOptions({ yes, type }: ModelFlags, signal?: AbortSignal): ResolveOptions {
  return { type, signal, onProgress: showProgress(), confirm: yes ? () => true : confirm };
}

/** The local GGUF that a command's MODEL stands for. */
export function resolveModelArgument(spec: string, flags: ModelFlags, signal?: AbortSignal): Promise<string> {
  return resolveModel(spec, terminalOptions(flags, signal));
}
