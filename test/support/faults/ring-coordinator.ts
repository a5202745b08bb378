// Holds a model on stages. For each line of its input it runs the same tokens, and prints what became of them.
import { createInterface } from "node:readline";
import { withLoaded } from "../logits.js";
import { bitsAfterPrompts, variedTokens } from "../sharding.js";

const path = process.argv[2];
const bits = async (model) => JSON.stringify(await bitsAfterPrompts(model, variedTokens(40, 320), [30], 4));
const stock = await withLoaded(path, { stock: true, threads: 1 }, bits);
await withLoaded(path, { cluster: "cluster.yaml", placement: "stages", capacity: 16, threads: 1 }, async (model) => {
  for await (const _ of createInterface(process.stdin)) {
    const exact = (await bits(model)) === stock;
    const { losses } = model.usage().nodes.reduce((a, b) => (a.losses > b.losses ? a : b));
    console.log(JSON.stringify({ exact, losses, direct: model.supervisor.ring.hops[0].isDirect }));
  }
});
