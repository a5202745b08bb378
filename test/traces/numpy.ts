import { spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";

const python = ["/usr/bin/python3", "python3"].find((name) => spawnSync(name, ["-c", "import numpy"]).status === 0);

/** Runs with-numpy.py, or skips the test. */
export function withNumpy(context, ...args) {
  if (!python) context.skip("Python with numpy is not installed");
  const script = fileURLToPath(new URL("with-numpy.py", import.meta.url));
  const { status, stdout, stderr } = spawnSync(python, [script, ...args], { encoding: "utf8", timeout: 60_000 });
  if (status !== 0) throw new Error(stderr);
  return stdout && JSON.parse(stdout);
}
