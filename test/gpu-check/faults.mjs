// Loaded into the process that check-gpu computes in. It spoils each of the paths that FAULTS names, in its own way.
import { homedir, hostname } from "node:os";

if (process.argv[1].endsWith("gpu-check/child.js")) {
  const { LoadedModel } = await import("../../dist/coordinator/inference/loaded-model.js");
  const faults = JSON.parse(process.env.FAULTS);
  let fault;
  const on = process.on.bind(process);
  process.on = (event, listener) =>
    on(event, (...args) => {
      if (event === "message") fault = faults[args[0].ask.path];
      listener(...args);
    });

  const { step } = LoadedModel.prototype;
  LoadedModel.prototype.step = async function (entries, options) {
    if (fault === "abort") {
      process.stderr.write(`${homedir()}/ggml.c:1: GGML_ASSERT failed on ${hostname()}\n`);
      process.kill(process.pid, "SIGKILL");
    }
    if (fault === "lose a worker" && entries[0].position === 34)
      process.kill(this.cluster.workers[0].local.pid, "SIGKILL");
    const result = await step.call(this, entries, options);
    if (fault === "wrong prefill" && !this.plan.options.stock && entries[0].tokens.length >= 32)
      result.logits.reverse();
    return result;
  };
}
