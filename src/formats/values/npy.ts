/** NumPy's .npy format, versions 1 to 3. */

import { InputError, quote } from "../../errors.ts";
import { checkLimit, MAX_ELEMENTS, MAX_RANK } from "../../limits.ts";
import { tensorFromBytes, tensorToBytes } from "../../tensor/bytes.ts";
import { DTYPES, type DType } from "../../tensor/dtype.ts";
import { range, type Shape, sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { fromUtf8, joinBytes, toUtf8 } from "../bytes.ts";
import { identify } from "../identify.ts";

const MAGIC = Uint8Array.of(0x93, ...toUtf8("NUMPY"));

const TYPES = new Map<string, DType>([
  ["b1", "bool"],
  ["i1", "int8"],
  ["i2", "int16"],
  ["i4", "int32"],
  ["i8", "int64"],
  ["u1", "uint8"],
  ["u2", "uint16"],
  ["u4", "uint32"],
  ["u8", "uint64"],
  ["f2", "float16"],
  ["f4", "float32"],
  ["f8", "float64"],
]);

export const isNpy = (bytes: Uint8Array): boolean => MAGIC.every((byte, i) => bytes[i] === byte);

function readHeader(bytes: Uint8Array): { descr: string; isFortran: boolean; shape: Shape; data: Uint8Array } {
  if (!isNpy(bytes)) throw new InputError(`not a NumPy array: the file is ${identify(bytes) ?? "in another format"}`);
  const cut = new InputError("it is truncated: the file ends inside its header");
  if (bytes.length < 12) throw cut;
  const version = bytes[6];
  if (version < 1 || version > 3) throw new InputError(`it has npy version ${version}, and tgc reads 1 to 3`);
  const view = new DataView(bytes.buffer, bytes.byteOffset);
  const [start, length] = version === 1 ? [10, view.getUint16(8, true)] : [12, view.getUint32(8, true)];
  if (start + length > bytes.length) throw cut;
  const header = fromUtf8(bytes.subarray(start, start + length));
  const entry = (key: string, value: RegExp) => new RegExp(`['"]${key}['"]\\s*:\\s*${value.source}`).exec(header)?.[1];
  if (entry("descr", /(\[)/)) throw new InputError("it is a structured array: save one field of it");
  const descr = entry("descr", /['"]([^'"]*)['"]/);
  const order = entry("fortran_order", /(True|False)/);
  // Python 2 wrote an L after a long.
  const dims = entry("shape", /\(\s*((?:\d+L?\s*,\s*)*(?:\d+L?\s*)?)\)/);
  if (!descr || !order || dims === undefined) throw new InputError("its header is damaged");
  const shape = (dims.match(/\d+/g) ?? []).map(Number);
  checkLimit(shape.length, MAX_RANK, `its rank of ${shape.length}`);
  return { descr, isFortran: order === "True", shape, data: bytes.subarray(start + length) };
}

function swapped(bytes: Uint8Array, width: number): Uint8Array {
  return bytes.map((_, i) => bytes[i - (i % width) + (width - 1 - (i % width))]);
}

/** Fixed-width strings, padded with zeros: code points for `U`, bytes for `S`. */
function readStrings(bytes: Uint8Array, count: number, isUnicode: boolean): string[] {
  const units = isUnicode ? new Uint32Array(bytes.slice().buffer) : bytes;
  if (units.some((unit) => unit > 0x10ffff)) throw new InputError("its text is damaged");
  const width = units.length / count;
  return range(count).map((i) => {
    const padded = units.subarray(i * width, (i + 1) * width);
    const item = padded.subarray(0, padded.findLastIndex((unit) => unit !== 0) + 1);
    return item instanceof Uint8Array
      ? fromUtf8(item)
      : Array.from(item, (unit) => String.fromCodePoint(unit)).join("");
  });
}

export function readNpy(bytes: Uint8Array): Tensor {
  const { descr, isFortran, shape, data } = readHeader(bytes);
  const [, endian, letter, digits] = /^([<>|=]?)([A-Za-z])(\d*)$/.exec(descr) ?? [];
  if (letter === "O") {
    throw new InputError(
      "it holds pickled Python objects, not numbers: save a rectangular array of numbers, or of strings with dtype=str",
    );
  }
  const dtype = (letter === "U" || letter === "S") && Number(digits) > 0 ? "string" : TYPES.get(letter + digits);
  if (!dtype) throw new InputError(`tgc cannot read arrays of NumPy's type ${quote(descr)}`);
  const count = sizeOf(shape);
  if (!(count <= MAX_ELEMENTS) || !shape.every(Number.isSafeInteger)) {
    throw new InputError(`its shape [${shape.join(", ")}] is over the limit of ${MAX_ELEMENTS} elements`);
  }
  const needed = count * Number(digits) * (letter === "U" ? 4 : 1);
  if (data.length !== needed) {
    const fault = data.length < needed ? "is truncated" : "holds more than one array, or is damaged";
    throw new InputError(`it ${fault}: the header promises ${needed} bytes of data, and ${data.length} are there`);
  }
  const unit = dtype !== "string" ? Number(digits) : letter === "U" ? 4 : 1;
  const little = endian === ">" ? swapped(data, unit) : data;
  const stored = isFortran ? shape.toReversed() : shape;
  const tensor =
    dtype === "string"
      ? new Tensor(dtype, stored, readStrings(little, count, letter === "U"))
      : tensorFromBytes(dtype, stored, little);
  return isFortran ? tensor.transpose(range(shape.length).reverse()).copy() : tensor;
}

function encodeElements(tensor: Tensor): [descr: string, bytes: Uint8Array] {
  if (tensor.dtype === "string") {
    const items = (tensor.data as string[]).map((text) => Array.from(text, (letter) => letter.codePointAt(0) ?? 0));
    const width = items.reduce((widest, item) => Math.max(widest, item.length), 1);
    const units = new Uint32Array(items.length * width);
    for (const [i, item] of items.entries()) units.set(item, i * width);
    return [`<U${width}`, new Uint8Array(units.buffer)];
  }
  const code = [...TYPES].find(([, dtype]) => dtype === tensor.dtype)?.[0];
  if (code) return [`${DTYPES[tensor.dtype].bits > 8 ? "<" : "|"}${code}`, tensorToBytes(tensor)];
  // NumPy has no such type. That of its storage holds the same values.
  return encodeElements(Tensor.from(tensor.data));
}

export function writeNpy(tensor: Tensor): Uint8Array {
  const [descr, data] = encodeElements(tensor);
  const shape = `(${tensor.shape.join(", ")}${tensor.rank === 1 ? "," : ""})`;
  const text = `{'descr': '${descr}', 'fortran_order': False, 'shape': ${shape}, }`;
  // The data starts on a multiple of 64 bytes.
  const length = Math.ceil((10 + text.length + 1) / 64) * 64 - 10;
  return joinBytes([
    MAGIC,
    Uint8Array.of(1, 0, length & 255, length >> 8),
    toUtf8(`${text.padEnd(length - 1)}\n`),
    data,
  ]);
}
