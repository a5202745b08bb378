import { join } from "node:path";
import { modelsDir, pathOf } from "./catalog.js";
import { convertedFile } from "./converted.js";
import { findRemoteModel, remoteSource } from "./hub/remote-model.js";
import type { ImportPlan } from "./import/plan.js";
import { folderFingerprint, planFolder } from "./import-folder.js";
import type { ModelLayout } from "./layout.js";
import { layoutFromParts, layoutFromTensors, readLayout } from "./read-layout.js";
import { findReady, locateWithType, type ResolveOptions } from "./resolve.js";

function plannedLayout(plan: ImportPlan, source: string, commit: string): ModelLayout {
  return layoutFromTensors(plan.metadata, plan.tensors, join(modelsDir(), convertedFile(plan, source, commit).path));
}

/** The layout that any MODEL has or will have. No weights are downloaded or converted, so its files may not exist. */
export async function peekLayout(
  spec: string,
  options: Pick<ResolveOptions, "type" | "signal"> = {},
): Promise<ModelLayout> {
  const source = await locateWithType(spec, options.type);
  if (source.kind === "gguf") return readLayout(source.path);
  const ready = await findReady(source);
  if (ready) return readLayout(pathOf(ready));
  if (source.kind === "folder") {
    return plannedLayout(
      await planFolder(source.path, source.quant),
      source.path,
      await folderFingerprint(source.path),
    );
  }
  const { listing, origin, weights, plan } = await findRemoteModel(source.name, options.signal);
  if (plan) return plannedLayout(plan, origin, listing.commit);
  return layoutFromParts(weights.map((file) => remoteSource(listing, file, options.signal)));
}
