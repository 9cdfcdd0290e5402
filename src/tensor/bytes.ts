/** Tensors to and from the little-endian, row-major bytes of ONNX's raw_data. Sub-byte types fill low bits first. */
import { InputError } from "../errors.ts";
import { converterTo } from "./convert.ts";
import { byteLengthOf, DTYPES, type DType, type Elements, isNarrow, storageClass } from "./dtype.ts";
import { fromHalves, isHalf, toHalves } from "./halves.ts";
import { type Shape, sizeOf } from "./shape.ts";
import { SMALL_FLOATS } from "./small-floats.ts";
import { Tensor } from "./tensor.ts";

/** The same bytes at an address that suits elements of `width` bytes. */
const aligned = (bytes: Uint8Array, width: number) => (bytes.byteOffset % width === 0 ? bytes : new Uint8Array(bytes));

/** The result may share memory with `bytes`. */
export function tensorFromBytes(dtype: DType, shape: Shape, bytes: Uint8Array): Tensor {
  const Native = storageClass(dtype);
  const count = sizeOf(shape);
  const needed = byteLengthOf(dtype, count);
  if (bytes.length < needed) {
    throw new InputError(
      `${dtype}[${shape.join(", ")}] needs ${needed} bytes, but its data ends after ${bytes.length}`,
    );
  }
  if (dtype === "bool") return Tensor.from(bytes.subarray(0, count), shape, dtype);
  if (!isNarrow(dtype)) {
    const { buffer, byteOffset } = aligned(bytes, Native.BYTES_PER_ELEMENT);
    return new Tensor(dtype, shape, new Native(buffer, byteOffset, count));
  }
  if (isHalf(dtype)) {
    const { buffer, byteOffset } = aligned(bytes, 2);
    return new Tensor(dtype, shape, fromHalves(new Uint16Array(buffer, byteOffset, count), dtype));
  }
  const { bits } = DTYPES[dtype];
  const decode = SMALL_FLOATS[dtype]?.decode ?? converterTo(dtype);
  const storage = new Native(count);
  const elements: Elements = storage;
  const perByte = 8 / bits;
  for (let i = 0; i < count; i++) {
    elements[i] = decode((bytes[Math.floor(i / perByte)] >> ((i % perByte) * bits)) & ((1 << bits) - 1));
  }
  return new Tensor(dtype, shape, storage);
}

/** The result may share memory with the tensor. */
export function tensorToBytes(tensor: Tensor): Uint8Array {
  const { dtype, size, data } = tensor;
  if (Array.isArray(data)) throw new TypeError("strings have no raw bytes");
  if (!isNarrow(dtype)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  if (isHalf(dtype)) return new Uint8Array(toHalves(data as Float32Array, dtype).buffer);
  const { bits } = DTYPES[dtype];
  const encode = SMALL_FLOATS[dtype]?.encode ?? ((value: number) => value & ((1 << bits) - 1));
  const bytes = new Uint8Array(byteLengthOf(dtype, size));
  const perByte = 8 / bits;
  for (let i = 0; i < size; i++) bytes[Math.floor(i / perByte)] |= encode(Number(data[i])) << ((i % perByte) * bits);
  return bytes;
}
