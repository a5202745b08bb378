import { BaseSequencer } from "vitest/node";

/** These take a minute or more. Started last, one would leave the other core idle. */
const SLOW = ["inference/real-model", "inference/vulkan", "deploy/cluster", "inference/failover", "package/install"];

export default class SlowFirst extends BaseSequencer {
  async sort(files) {
    const rank = ({ moduleId }) => SLOW.toReversed().findIndex((name) => moduleId.includes(name));
    return (await super.sort(files)).toSorted((a, b) => rank(b) - rank(a));
  }
}
