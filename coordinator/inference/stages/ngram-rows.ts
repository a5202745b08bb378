import { open } from "node:fs/promises";
import pLimit from "p-limit";
import { TitanError } from "../../../core/errors.js";
import type { ModelLayout } from "../../../models/layout.js";
import type { FileTensor } from "../../../models/outline.js";

/** Enough to keep Node's pool of threads busy, and few enough that its other work need not wait. */
const READS_AT_ONCE = 64;

/** Batches must reach a stage in their order, so their rows are read in that order. */
const inTurn = pLimit(1);

/** Each row lies somewhere else in a table that no page cache holds, so they are read side by side, off the event loop. */
export function readNgramRows(
  layout: ModelLayout,
  { name, file, offset, bytes, shape: [, count = 1] }: FileTensor,
  ids: readonly number[],
): Promise<{ name: string; rows: Uint8Array }> {
  const rowBytes = bytes / count;
  return inTurn(async () => {
    const rows = Buffer.allocUnsafe(rowBytes * ids.length);
    const handle = await open(layout.files[file]?.path ?? "");
    const read = async (id: number, at: number): Promise<void> => {
      const { bytesRead } = await handle.read(rows, at * rowBytes, rowBytes, offset + id * rowBytes);
      if (bytesRead === rowBytes) return;
      throw new TitanError("data_loss", `could not read ${name}: got ${bytesRead} of ${rowBytes} bytes`);
    };
    await pLimit(READS_AT_ONCE)
      .map(ids, read)
      .finally(() => handle.close());
    return { name, rows };
  });
}
