import { existsSync } from "node:fs";
import { join } from "node:path";
import { realModel } from "../../test/support/real-model.js";
import { cacheDir } from "../../test/support/scratch.js";
import { widen } from "../../test/support/widen.js";

/** The real model with experts `times` as large: 10.4 GB at 8. It routes as the real one does. */
export async function wideModel(times = 8) {
  const path = join(cacheDir("wide"), `granite-q8_0-x${times}.gguf`);
  if (!existsSync(path)) await widen(await realModel(), path, times);
  return path;
}
