import type { ModelLayout } from "../../../models/layout.js";
import { ModelOutline } from "../../../models/outline.js";
import type { Cuts } from "../../../native/stage.js";
import { withProbe } from "../model-file.js";

/** Where the model can be cut into stages, read off llama.cpp's own graph. */
export async function stageCuts(layout: ModelLayout): Promise<Cuts> {
  const cuts = await withProbe(layout, { backend: "cpu" }, (probe) => probe.findCuts(layout.blockCount));
  const { oddTable } = await ModelOutline.read(layout);
  return oddTable ? { ...cuts, allowed: [], refusal: `it looks up ${oddTable} by more than the token` } : cuts;
}
