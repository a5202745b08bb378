// Preloaded into the built `titan` with --import. FAULTS names the faults to plant in a worker or a launch's process.
import { setTimeout as sleep } from "node:timers/promises";

const faults = process.env.FAULTS.split(",");
const built = (path) => import(new URL(`../../dist/${path}`, import.meta.url));

if (faults.includes("perturb")) {
  const { Serve } = (await built("proto/services.js")).ExpertService.service;
  const { responseSerialize } = Serve;
  Serve.responseSerialize = (response) => {
    // The sign of every f32, and of every other f16.
    const rows = response.reply?.rows ?? [];
    for (let at = 3; at < rows.length; at += 4) rows[at] ^= 0x80;
    return responseSerialize(response);
  };
}

if (faults.includes("overrun")) globalThis.ballast = Buffer.alloc(320e6, 1);

if (faults.includes("bad cache") && process.argv[1].includes("launch")) {
  const { LoadedModel } = await built("coordinator/inference/loaded-model.js");
  const { start, prototype } = LoadedModel;
  // The cache gets a quarter of the memory that the planner counted on.
  LoadedModel.start = (plan, topology, ...rest) => {
    const own = topology.nodes.get("coordinator");
    own.arenaBytes = topology.placement.nodes[0].arenaBytes = Math.ceil(own.arenaBytes / 4);
    return start(plan, topology, ...rest);
  };
  // Guessing holds up every step.
  const { step } = prototype;
  prototype.step = async function (...args) {
    if (this.plan.options.predictor !== "none") await sleep(60);
    return step.apply(this, args);
  };
}
