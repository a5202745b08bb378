import { statfs } from "node:fs/promises";
import { GiB } from "./units.js";

/** What Titan may still write there. A machine with a full disk stops working, so a fiftieth stays free, up to 1 GiB. */
export async function spareBytesAt(path: string): Promise<number> {
  const { bavail, blocks, bsize } = await statfs(path);
  return Math.max(0, Math.floor(bavail * bsize - Math.min(GiB, (blocks * bsize) / 50)));
}
