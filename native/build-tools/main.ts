import { toTitanError } from "../../core/errors.js";
import { buildEngine } from "./build.js";

try {
  buildEngine();
} catch (thrown) {
  const error = toTitanError(thrown);
  process.stderr.write(`error: ${error.message}\n${error.hint ? `  hint: ${error.hint}\n` : ""}`);
  process.exitCode = 1;
}
