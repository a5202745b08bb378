import { BaseSequencer } from "vitest/node";

/** These take a minute or more. Started last, one would leave the other core idle. */
const SLOW = [
  "benchmarks/tiny",
  "inference/real-model",
  "inference/vulkan",
  "deploy/cluster",
  "inference/stages",
  "inference/failover",
  "package/install",
  "reuse/serve",
  "simulation/simulation",
];

export default class SlowFirst extends BaseSequencer {
  async sort(files) {
    const rank = ({ moduleId }) => SLOW.toReversed().findIndex((name) => moduleId.includes(name));
    return (await super.sort(files)).toSorted((a, b) => rank(b) - rank(a));
  }
}
