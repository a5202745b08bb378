import { stat } from "node:fs/promises";

/** Changes whenever one of the files is written or replaced, even by a tool that restores the modification time. */
export async function identityOf(paths: readonly string[]): Promise<string> {
  const infos = await Promise.all(paths.map((path) => stat(path, { bigint: true }).catch(() => undefined)));
  return infos.map((info) => (info ? `${info.size}:${info.mtimeNs}:${info.ctimeNs}:${info.ino}` : "absent")).join(" ");
}
