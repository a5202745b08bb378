import { availableParallelism } from "node:os";
import { errnoOf, messageOf, TitanError } from "../../core/errors.js";
import type { OnProgress } from "../../core/progress.js";
import { ggmlType, tensorBytes } from "../gguf/ggml-types.js";
import { writeGguf } from "../gguf/writer.js";
import type { RowRun } from "./mapping.js";
import type { ImportPlan, PlannedTensor } from "./plan.js";
import { asFloats, F32, floatsAs, rowsAs } from "./rows.js";

/** Weights in one piece of work: at most 4 MB in and 4 MB out, whatever the size of the model. */
const CHUNK_VALUES = 1 << 20;
/** Pieces under way. Two more than the cores keeps them busy during reads and writes. */
const WINDOW = Math.min(availableParallelism() + 2, 16);

/** Cuts `data` into groups, and each group into as many pieces as `order` has, and puts the pieces in that order. */
function reorder(data: Buffer, groups: number, order: readonly number[]): Buffer {
  const pieceBytes = data.length / groups / order.length;
  const result = Buffer.allocUnsafeSlow(data.length);
  for (let piece = 0; piece < groups * order.length; piece++) {
    const place = piece % order.length;
    const from = piece - place + (order[place] as number);
    data.copy(result, piece * pieceBytes, from * pieceBytes, (from + 1) * pieceBytes);
  }
  return result;
}

function* chunksOf({ runs, rowOrder, edit }: PlannedTensor): Generator<RowRun> {
  const group = rowOrder?.length ?? 1;
  for (const run of runs) {
    const { weight, firstRow, rows, stride = 1 } = run;
    const step = edit ? rows : Math.max(1, Math.floor(CHUNK_VALUES / weight.columns / group)) * group;
    for (let done = 0; done < rows; done += step) {
      yield { ...run, firstRow: firstRow + done * stride, rows: Math.min(step, rows - done) };
    }
  }
}

async function convertChunk(tensor: PlannedTensor, chunk: RowRun): Promise<Buffer> {
  const { type, shape, rowOrder, columnOrder, edit } = tensor;
  // Whole blocks can move once they are quantised, which keeps MLX's codes as they are. All else is done in f32.
  const splitsBlocks = columnOrder && (chunk.weight.columns / columnOrder.length) % ggmlType(type).blockValues !== 0;
  const needsFloats = edit || splitsBlocks;
  let data = await rowsAs(chunk, needsFloats ? F32 : type);
  if (rowOrder) data = reorder(data, chunk.rows / rowOrder.length, rowOrder);
  if (columnOrder) data = reorder(data, chunk.rows, columnOrder);
  if (!needsFloats) return data;
  return floatsAs(edit ? edit(asFloats(data)) : asFloats(data), shape[0] as number, type);
}

function explain(error: unknown, { weight }: RowRun): never {
  if (errnoOf(error) !== "data_loss" || error instanceof TitanError) throw error;
  const message = `cannot convert ${weight.name} of ${weight.values.file.path}: ${messageOf(error)}`;
  throw new TitanError("invalid_input", message, {
    hint: "If the value is nan or inf, the file is damaged: fetch it again. Otherwise choose the type bf16.",
  });
}

/** The bytes of all the tensors in order, converted several chunks ahead. */
async function* convertAll(tensors: PlannedTensor[]): AsyncGenerator<Buffer, void> {
  const pending: Promise<Buffer>[] = [];
  for (const tensor of tensors) {
    for (const chunk of chunksOf(tensor)) {
      const converting = convertChunk(tensor, chunk).catch((error: unknown) => explain(error, chunk));
      // A failure is raised when its turn comes.
      converting.catch(() => {});
      pending.push(converting);
      // A run that is edited comes whole, and may be a whole expert, so few of those are under way.
      const window = chunk.rows * chunk.weight.columns > 2 * CHUNK_VALUES ? 2 : WINDOW;
      while (pending.length >= window) yield await (pending.shift() as Promise<Buffer>);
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
