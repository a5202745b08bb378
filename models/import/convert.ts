import { availableParallelism } from "node:os";
import { errnoOf, messageOf, TitanError } from "../../core/errors.js";
import type { OnProgress } from "../../core/progress.js";
import { addon } from "../../native/addon.js";
import { tensorBytes } from "../gguf/ggml-types.js";
import { writeGguf } from "../gguf/writer.js";
import type { ImportPlan, PlannedTensor } from "./plan.js";
import type { RowRun } from "./tensor-map.js";
import { readRows } from "./weights.js";

/** Weights in one piece of work: at most 4 MB in and 4 MB out, whatever the size of the model. */
const CHUNK_VALUES = 1 << 20;
/** Pieces under way. Two more than the cores keeps them busy during reads and writes. */
const WINDOW = Math.min(availableParallelism() + 2, 16);

/** Rows 0, 1, 2, 3 of a head become 0, 2, 1, 3. */
function interleave(data: Buffer, rows: number, headRows: number): Buffer {
  const rowBytes = data.length / rows;
  const result = Buffer.allocUnsafe(data.length);
  for (let row = 0; row < rows; row++) {
    const place = row % headRows;
    const from = row - place + (place >> 1) + (place & 1) * (headRows / 2);
    data.copy(result, row * rowBytes, from * rowBytes, (from + 1) * rowBytes);
  }
  return result;
}

function* chunksOf({ runs, interleavedHead = 1 }: PlannedTensor): Generator<RowRun> {
  for (const { weight, firstRow, rows } of runs) {
    const step = Math.max(1, Math.floor(CHUNK_VALUES / weight.columns / interleavedHead)) * interleavedHead;
    for (let done = 0; done < rows; done += step) {
      yield { weight, firstRow: firstRow + done, rows: Math.min(step, rows - done) };
    }
  }
}

async function convertChunk(
  { type, interleavedHead }: PlannedTensor,
  { weight, firstRow, rows }: RowRun,
): Promise<Buffer> {
  try {
    const data = await addon().quantize(await readRows(weight, firstRow, rows), type);
    return interleavedHead ? interleave(data, rows, interleavedHead) : data;
  } catch (error) {
    if (errnoOf(error) !== "data_loss" || error instanceof TitanError) throw error;
    throw new TitanError(
      "invalid_input",
      `cannot convert ${weight.name} of ${weight.values.file.path}: ${messageOf(error)}`,
      {
        hint: "If the value is nan or inf, the file is damaged: fetch it again. Otherwise choose the type bf16.",
      },
    );
  }
}

/** The bytes of all the tensors in order, converted several chunks ahead. */
async function* convertAll(tensors: PlannedTensor[]): AsyncGenerator<Buffer, void> {
  const pending: Promise<Buffer>[] = [];
  for (const tensor of tensors) {
    for (const chunk of chunksOf(tensor)) {
      const converting = convertChunk(tensor, chunk);
      // A failure is raised when its turn comes.
      converting.catch(() => {});
      if (pending.push(converting) >= WINDOW) yield await (pending.shift() as Promise<Buffer>);
    }
  }
  for (const converting of pending) yield await converting;
}

export interface ConvertOptions {
  onProgress?: OnProgress | undefined;
  signal?: AbortSignal | undefined;
}

/** Writes the planned GGUF, streaming. Nothing is left at `path` unless it succeeds. */
export async function writeImport(
  plan: ImportPlan,
  path: string,
  { onProgress, signal }: ConvertOptions = {},
): Promise<void> {
  const report = (doneBytes: number): void =>
    onProgress?.({ label: `import ${plan.name}`, doneBytes, totalBytes: plan.bytes });
  const converted = convertAll(plan.tensors);
  let doneBytes = 0;
  await writeGguf(path, plan.metadata, plan.tensors, async ({ type, shape }, push) => {
    for (const end = doneBytes + tensorBytes(type, shape); doneBytes < end; ) {
      signal?.throwIfAborted();
      report(doneBytes);
      const chunk = (await converted.next()).value as Buffer;
      await push(chunk);
      doneBytes += chunk.length;
    }
  });
  report(plan.bytes);
}
