import { addon } from "../../native/addon.js";
import { damaged } from "../gguf/faults.js";
import { ggmlType } from "../gguf/ggml-types.js";
import type { RowRun } from "./mapping.js";
import type { SourceTensor } from "./safetensors.js";
import { MX_BLOCK, type ScaledFloats } from "./weights.js";

export const F32 = ggmlType("f32").id;
const MXFP4 = ggmlType("mxfp4");

/** Every value of a small float with a sign bit and no infinity, by its code. */
function floatTable(exponentBits: number, fractionBits: number): Float32Array {
  const [signBit, one, bias] = [1 << (exponentBits + fractionBits), 1 << fractionBits, (1 << (exponentBits - 1)) - 1];
  return Float32Array.from({ length: 2 * signBit }, (_, code) => {
    const [exponent, fraction] = [(code % signBit) >> fractionBits, (code % one) / one];
    const size = exponent === 0 ? fraction * 2 ** (1 - bias) : (1 + fraction) * 2 ** (exponent - bias);
    return code < signBit ? size : -size;
  });
}

const E2M1 = floatTable(2, 1);
const E4M3 = floatTable(4, 3).map((value, code) => (code % 128 === 127 ? Number.NaN : value));
const NAN_EXPONENT = 255;
const E8M0 = Float32Array.from({ length: 256 }, (_, code) => (code === NAN_EXPONENT ? Number.NaN : 2 ** (code - 127)));

export const asFloats = (data: Uint8Array): Float32Array =>
  new Float32Array(data.buffer, data.byteOffset, data.length / 4);

export function floatsAs(floats: Float32Array, columns: number, type: number): Promise<Buffer> {
  const values = new Uint8Array(floats.buffer, floats.byteOffset, floats.byteLength);
  return addon().quantize({ columns, floatType: F32, values }, type);
}

async function readExactly({ file, offset }: SourceTensor, start: number, bytes: number): Promise<Uint8Array> {
  const data = await file.read(offset + start, bytes);
  if (data.length < bytes) throw damaged(file.path, "it shrank while it was being read");
  return data;
}

/** The run's part of a tensor that has a row for each row of the weight. */
async function readRun(tensor: SourceTensor, { weight, firstRow, rows, stride = 1 }: RowRun): Promise<Uint8Array> {
  const rowBytes = tensor.bytes / weight.rows;
  const data = await readExactly(tensor, firstRow * rowBytes, ((rows - 1) * stride + 1) * rowBytes);
  if (stride === 1) return data;
  const picked = new Uint8Array(rows * rowBytes);
  for (let row = 0; row < rows; row++) {
    picked.set(data.subarray(row * stride * rowBytes, (row * stride + 1) * rowBytes), row * rowBytes);
  }
  return picked;
}

async function readScales(scales: SourceTensor, first: number, count: number): Promise<Float32Array> {
  if (scales.dtype === "U8") {
    return Float32Array.from(await readExactly(scales, first, count)).map((code) => E8M0[code] as number);
  }
  const { id: floatType, blockBytes } = ggmlType(scales.dtype);
  const values = await readExactly(scales, first * blockBytes, count * blockBytes);
  return asFloats(await addon().quantize({ columns: count, floatType, values }, F32));
}

async function decodeScaled(run: RowRun, scaled: ScaledFloats): Promise<Float32Array> {
  const { weight, firstRow, rows, stride = 1 } = run;
  const { columns } = weight;
  const { bits, blockRows, blockColumns, matrixRows } = scaled;
  const blocks = Math.ceil(columns / blockColumns);
  const firstScaleOf = (row: number): number => {
    const stored = firstRow + row * stride;
    const above = Math.floor(stored / matrixRows) * Math.ceil(matrixRows / blockRows);
    return (above + Math.floor((stored % matrixRows) / blockRows)) * blocks;
  };
  const start = firstScaleOf(0);
  const scales = await readScales(scaled.scales, start, firstScaleOf(rows - 1) + blocks - start);
  const codes = await readRun(weight.values, run);
  const floats = new Float32Array(rows * columns);
  for (let row = 0, at = 0; row < rows; row++) {
    const first = firstScaleOf(row) - start;
    for (let block = 0; block < blocks; block++) {
      const scale = scales[first + block] as number;
      const end = row * columns + Math.min(columns, (block + 1) * blockColumns);
      if (bits === 8) for (; at < end; at++) floats[at] = (E4M3[codes[at] as number] as number) * scale;
      else
        for (; at < end; at++)
          floats[at] = (E2M1[((codes[at >> 1] as number) >> (4 * (at & 1))) & 15] as number) * scale;
    }
  }
  return floats;
}

/** A checkpoint has codes 2j and 2j + 1 in byte j. ggml's block is the exponent, then codes j and j + 16 in byte j. */
async function repackMxfp4(run: RowRun, { scales }: ScaledFloats): Promise<Buffer> {
  const [codes, exponents] = [await readRun(run.weight.values, run), await readRun(scales, run)];
  if (exponents.includes(NAN_EXPONENT))
    throw damaged(scales.file.path, `a scale of ${run.weight.name} is not a number`);
  const result = Buffer.allocUnsafe(exponents.length * MXFP4.blockBytes);
  for (let block = 0, at = 0; block < exponents.length; block++) {
    result[at++] = exponents[block] as number;
    for (let from = (block * MX_BLOCK) / 2, end = from + 8; from < end; from++) {
      const [low, high] = [codes[from] as number, codes[from + 8] as number];
      result[at++] = (low & 0x0f) | ((high & 0x0f) << 4);
      result[at++] = (low >> 4) | (high & 0xf0);
    }
  }
  return result;
}

/** Reads a run of a checkpoint's rows as a ggml type. Codes that the type can hold are moved into it unchanged. */
export async function rowsAs(run: RowRun, type: number): Promise<Buffer> {
  const { columns, floatType, values, affine, scaled } = run.weight;
  if (scaled && type === MXFP4.id) return repackMxfp4(run, scaled);
  if (scaled) return floatsAs(await decodeScaled(run, scaled), columns, type);
  const stored = {
    columns,
    floatType,
    values: await readRun(values, run),
    affine: affine && {
      ...affine,
      scales: await readRun(affine.scales, run),
      biases: await readRun(affine.biases, run),
    },
  };
  return addon().quantize(stored, type);
}
