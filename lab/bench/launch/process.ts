import { Child, ChildLost } from "../../../core/child.js";
import { TitanError } from "../../../core/errors.js";
import type { LaunchCalls, LaunchRequest } from "./main.js";

/**
 * Runs a launch in a new process, so that its peak memory is its own and a crash loses nothing else. Each event is
 * one line of JSON, which a worker passes on unread.
 */
export async function runLaunchProcess(
  request: LaunchRequest,
  onEvent: (line: string) => void,
  signal: AbortSignal,
): Promise<void> {
  let lastWords = "";
  const child = new Child<LaunchCalls>("lab/bench/launch/main.js", {
    env: { TITAN_LOG: "warn", TITAN_LOG_FORMAT: "json" },
    onStderr: (line) => {
      if (line.startsWith('{"level"') && line.endsWith("}")) onEvent(`{"warning":${line}}`);
      else if (line.trim()) lastWords = `: ${line.slice(0, 300)}`;
    },
  });
  try {
    await child.call("launch", request, { signal, onEvent });
  } catch (error) {
    if (!(error instanceof ChildLost)) throw error;
    throw new TitanError("unavailable", error.message + lastWords, {
      hint: "If the machine ran out of memory, lower --memory.",
    });
  } finally {
    await child.stop();
  }
}
