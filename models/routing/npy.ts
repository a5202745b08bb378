import { TitanError } from "../../core/errors.js";

/** An array of numpy's, in row-major order. */
export interface NpyArray<Values = ArrayLike<number> | string[]> {
  shape: number[];
  values: Values;
}

export type Writable = Uint8Array | Int16Array | Uint16Array | Int32Array | Float32Array | string[];

const MAGIC = Buffer.from("\x93NUMPY", "latin1");
const HEADER_ALIGNMENT = 64;

function halfToNumber(bits: number): number {
  const [exponent, fraction] = [(bits >> 10) & 31, bits & 1023];
  const infinite = fraction ? Number.NaN : Infinity;
  const size = exponent === 31 ? infinite : exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24;
  return bits & 0x8000 ? -size : size;
}

let halves: Float32Array | undefined;

function fromHalves(data: ArrayBuffer): Float32Array {
  halves ??= Float32Array.from({ length: 65_536 }, (_, bits) => halfToNumber(bits));
  const bits = new Uint16Array(data);
  const values = new Float32Array(bits.length);
  for (let at = 0; at < bits.length; at++) values[at] = halves[bits[at] as number] as number;
  return values;
}

function fromLongs(low: Uint32Array, high: Uint32Array | Int32Array): Float64Array {
  const values = new Float64Array(low.length / 2);
  for (let at = 0; at < values.length; at++)
    values[at] = (low[2 * at] as number) + (high[2 * at + 1] as number) * 2 ** 32;
  return values;
}

/** x86's long double: 64 bits of fraction, then the sign and 15 bits of exponent, in 16 bytes. */
function fromExtended(data: ArrayBuffer): Float64Array {
  const words = new Uint32Array(data);
  return Float64Array.from({ length: words.length / 4 }, (_, at) => {
    const [low = 0, high = 0, top = 0] = words.subarray(4 * at, 4 * at + 3);
    return (top & 0x8000 ? -1 : 1) * (high / 2 ** 31 + low / 2 ** 63) * 2 ** ((top & 0x7fff) - 16_383);
  });
}

const NUMBER_TYPES: Record<string, (data: ArrayBuffer) => ArrayLike<number>> = {
  b1: (data) => new Uint8Array(data),
  u1: (data) => new Uint8Array(data),
  i1: (data) => new Int8Array(data),
  u2: (data) => new Uint16Array(data),
  i2: (data) => new Int16Array(data),
  u4: (data) => new Uint32Array(data),
  i4: (data) => new Int32Array(data),
  u8: (data) => fromLongs(new Uint32Array(data), new Uint32Array(data)),
  i8: (data) => fromLongs(new Uint32Array(data), new Int32Array(data)),
  f2: fromHalves,
  f4: (data) => new Float32Array(data),
  f8: (data) => new Float64Array(data),
  f16: fromExtended,
};

function toStrings(characters: Uint8Array | Uint32Array, length: number): string[] {
  return Array.from({ length: characters.length / length }, (_, at) => {
    const codes = [...characters.subarray(at * length, (at + 1) * length)].filter((code) => code > 0);
    return String.fromCodePoint(...codes.map((code) => Math.min(code, 0x10ffff)));
  });
}

/** Turns column-major bytes into row-major ones. */
function transposed(data: Uint8Array, shape: number[], itemBytes: number): Uint8Array {
  const out = new Uint8Array(data.length);
  const strides = shape.map((_, axis) => shape.slice(0, axis).reduce((product, size) => product * size, itemBytes));
  let next = 0;
  const copy = (axis: number, from: number): void => {
    if (axis === shape.length) for (let byte = 0; byte < itemBytes; byte++) out[next++] = data[from + byte] as number;
    else for (let at = 0; at < (shape[axis] as number); at++) copy(axis + 1, from + at * (strides[axis] as number));
  };
  copy(0, 0);
  return out;
}

/** Reads numbers of any width and byte order, and short strings. `place` names the array in errors. */
export function decodeNpy(file: Uint8Array, place: string): NpyArray {
  const refuse = (fault: string, hint = "Copy the file again, or save it anew with numpy.savez."): never => {
    throw new TitanError("invalid_input", `${place} ${fault}`, { hint });
  };
  const bytes = Buffer.from(file.buffer, file.byteOffset, file.length);
  if (bytes.length < 12 || !bytes.subarray(0, MAGIC.length).equals(MAGIC)) refuse("is not an array of numpy's");
  const start = bytes[6] === 1 ? 10 + bytes.readUInt16LE(8) : 12 + bytes.readUInt32LE(8);
  const header = bytes.toString("latin1", 10, Math.min(start, 4096));
  const [, order, kind = "", size = ""] = /'descr':\s*'([<>|=]?)([a-zA-Z])(\d{0,3})'/.exec(header) ?? [];
  const sizes = /'shape':\s*\(([\d\s,L]*)\)/.exec(header)?.[1] ?? refuse("has a damaged header");
  const shape = (sizes.match(/\d+/g) ?? []).map(Number);
  const isText = (kind === "U" || kind === "S") && Number(size) > 0;
  if (!isText && !NUMBER_TYPES[kind + size]) {
    refuse(`holds ${kind === "O" ? "Python objects" : "neither numbers nor text"}`, "Save it as plain numbers.");
  }
  const unitBytes = kind === "U" ? 4 : isText ? 1 : Number(size);
  const itemBytes = Number(size) * (kind === "U" ? 4 : 1);
  const needed = shape.reduce((product, length) => product * length, itemBytes);
  const held = Math.max(0, bytes.length - start);
  if (!(held >= needed))
    refuse(`is cut off: its shape [${shape.join(", ")}] needs ${needed} bytes, and it has ${held}`);

  const stored = file.subarray(start, start + needed);
  const columnMajor = needed > 0 && /'fortran_order':\s*True/.test(header);
  const data = columnMajor ? transposed(stored, shape, itemBytes) : new Uint8Array(stored);
  for (let at = 0; order === ">" && at < data.length; at += unitBytes) data.subarray(at, at + unitBytes).reverse();
  const buffer = data.buffer as ArrayBuffer;
  if (isText) return { shape, values: toStrings(kind === "U" ? new Uint32Array(buffer) : data, Number(size)) };
  return { shape, values: NUMBER_TYPES[kind + size]?.(buffer) ?? [] };
}

function storedForm(values: Writable): { type: string; data: ArrayBufferView } {
  if (!Array.isArray(values)) {
    const kind = values instanceof Float32Array ? "f" : values.constructor.name.startsWith("U") ? "u" : "i";
    return { type: `<${kind}${values.BYTES_PER_ELEMENT}`, data: values };
  }
  const texts = values.map((text) => [...text].map((character) => character.codePointAt(0) ?? 0));
  const length = Math.max(1, ...texts.map((codes) => codes.length));
  const data = new Uint32Array(length * texts.length);
  for (const [at, codes] of texts.entries()) data.set(codes, at * length);
  return { type: `<U${length}`, data };
}

export function encodeNpy({ shape, values }: NpyArray<Writable>): Uint8Array {
  const { type, data } = storedForm(values);
  const text = `{'descr': '${type}', 'fortran_order': False, 'shape': (${shape.map((size) => `${size},`).join(" ")}), }`;
  const length = Math.ceil((text.length + 11) / HEADER_ALIGNMENT) * HEADER_ALIGNMENT - 10;
  return Buffer.concat([
    MAGIC,
    Uint8Array.of(1, 0, length & 255, length >> 8),
    Buffer.from(`${text.padEnd(length - 1)}\n`),
    new Uint8Array(data.buffer, data.byteOffset, data.byteLength),
  ]);
}
