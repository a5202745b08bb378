import { cliScript } from "../../../core/paths.js";
import { quoteAll } from "../../../deploy/ssh/quote.js";

/**
 * Runs `titan` on a real terminal of a machine. `replies` is a list of `[question, keys]`: each is typed once, when the
 * screen ends in its question. The result's `stdout` is the screen.
 */
export function titanOnTerminal(machine, args, replies = [], options = {}) {
  const command = `exec ${quoteAll([process.execPath, cliScript, ...args])}`;
  const { child, output, done } = machine.start(["script", "-qefc", command, "/dev/null"], options);
  const waiting = [...replies];
  let answered = 0;
  child.stdout.on("data", () => {
    const index = waiting.findIndex(([question]) => question.test(output.stdout.slice(answered)));
    if (index < 0) return;
    answered = output.stdout.length;
    child.stdin.write(waiting.splice(index, 1)[0][1]);
  });
  return done;
}
