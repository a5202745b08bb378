import { existsSync } from "node:fs";
import { chmod, mkdir, readFile } from "node:fs/promises";
import { writeFileAtomic } from "../core/atomic-file.js";
import { TitanError } from "../core/errors.js";
import { formatKeyFile, keyPath, keysDir, readKeyFile } from "../proto/key-files.js";

/** Writes a worker's keys for carrying to another machine. A file with other content is never replaced. */
export async function writeJoinFile(path: string, content: string): Promise<void> {
  if (existsSync(path) && (await readFile(path, "utf8").catch(() => "")) !== content) {
    throw new TitanError("invalid_input", `${path} exists, and is not this cluster's join file`, {
      hint: "Choose another name, or delete it.",
    });
  }
  await writeFileAtomic(path, content, { mode: 0o600 });
}

/** Makes a join file this machine's worker keys, so that later starts need no file. */
export async function joinCluster(path: string): Promise<void> {
  const keys = readKeyFile("worker", path);
  if (!keys) {
    throw new TitanError("not_found", `the join file ${path} does not exist`, {
      hint: "Make it on the coordinator with `titan init --join-file FILE`, and copy it here.",
    });
  }
  const own = readKeyFile("coordinator");
  if (own && own.authority !== keys.authority) {
    throw new TitanError("invalid_input", `${keysDir()} has the keys of another cluster's coordinator`, {
      hint: "Set TITAN_HOME to another folder for this worker.",
    });
  }
  await mkdir(keysDir(), { recursive: true });
  await chmod(keysDir(), 0o700);
  await writeFileAtomic(keyPath("worker"), formatKeyFile(keys), { mode: 0o600 });
}
