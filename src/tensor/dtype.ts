import { UnsupportedError } from "../errors.ts";
import { checkHeap } from "../host/heap.ts";
import { HEAP_PER_STRING, MAX_ELEMENTS, MAX_STRINGS } from "../limits.ts";

/** One element. int64 and uint64 are bigints, bool is 0 or 1. */
export type Scalar = number | bigint | string;

export type NumberStorage =
  Float32Array | Float64Array | Int8Array | Int16Array | Int32Array | Uint8Array | Uint16Array | Uint32Array;

/** Floats narrower than 32 bits are held as the float32 of equal value, and sub-byte integers one to a byte. */
export type Storage = NumberStorage | BigInt64Array | BigUint64Array | string[];

/** Storage as code sees it that only moves elements between arrays of one type. */
export interface Elements {
  readonly length: number;
  [index: number]: Scalar;
}

export interface StorageClass {
  new (length: number): Exclude<Storage, string[]>;
  new (buffer: ArrayBufferLike, byteOffset: number, length: number): Exclude<Storage, string[]>;
  readonly BYTES_PER_ELEMENT: number;
}

export type TypeKind = "float" | "int" | "uint" | "bool" | "string" | "complex";

interface TypeInfo {
  /** The number of TensorProto.DataType. */
  readonly code: number;
  readonly kind: TypeKind;
  /** Bits in a file; 0 for strings. */
  readonly bits: number;
  readonly storage?: StorageClass;
}

const info = (code: number, kind: TypeKind, bits: number, storage?: StorageClass): TypeInfo => ({
  code,
  kind,
  bits,
  storage,
});

/** Element types, under the names that NumPy and ml_dtypes give them. */
export const DTYPES = {
  float32: info(1, "float", 32, Float32Array),
  uint8: info(2, "uint", 8, Uint8Array),
  int8: info(3, "int", 8, Int8Array),
  uint16: info(4, "uint", 16, Uint16Array),
  int16: info(5, "int", 16, Int16Array),
  int32: info(6, "int", 32, Int32Array),
  int64: info(7, "int", 64, BigInt64Array),
  string: info(8, "string", 0),
  bool: info(9, "bool", 8, Uint8Array),
  float16: info(10, "float", 16, Float32Array),
  float64: info(11, "float", 64, Float64Array),
  uint32: info(12, "uint", 32, Uint32Array),
  uint64: info(13, "uint", 64, BigUint64Array),
  complex64: info(14, "complex", 64),
  complex128: info(15, "complex", 128),
  bfloat16: info(16, "float", 16, Float32Array),
  float8_e4m3fn: info(17, "float", 8, Float32Array),
  float8_e4m3fnuz: info(18, "float", 8, Float32Array),
  float8_e5m2: info(19, "float", 8, Float32Array),
  float8_e5m2fnuz: info(20, "float", 8, Float32Array),
  uint4: info(21, "uint", 4, Uint8Array),
  int4: info(22, "int", 4, Int8Array),
  float4_e2m1fn: info(23, "float", 4, Float32Array),
  float8_e8m0fnu: info(24, "float", 8, Float32Array),
  uint2: info(25, "uint", 2, Uint8Array),
  int2: info(26, "int", 2, Int8Array),
} as const;

export type DType = keyof typeof DTYPES;

/**
 * The storage of an element type. Each branch names its class outright. TypeScript then lets a `Tensor` of unknown type be
 * assigned to a `Tensor<"float32">`, which it would not after a look-up in a table. A loop that starts with
 * `let state = Tensor.zeros(shape)` and feeds results back needs that.
 */
// biome-ignore format: one line for each class
export type StorageOf<Type extends DType> =
  Type extends "string" ? string[] :
  Type extends "float64" ? Float64Array :
  Type extends "int64" ? BigInt64Array :
  Type extends "int32" ? Int32Array :
  Type extends "int16" ? Int16Array :
  Type extends "int8" | "int4" | "int2" ? Int8Array :
  Type extends "uint64" ? BigUint64Array :
  Type extends "uint32" ? Uint32Array :
  Type extends "uint16" ? Uint16Array :
  Type extends "uint8" | "uint4" | "uint2" | "bool" ? Uint8Array :
  Float32Array;

const BY_CODE = new Map(Object.entries(DTYPES).map(([name, { code }]) => [code, name as DType]));

export const dtypeOfCode = (code: number): DType | undefined => BY_CODE.get(code);
export const isDType = (name: string): name is DType => Object.hasOwn(DTYPES, name);
export const isFloat = (dtype: DType): boolean => DTYPES[dtype].kind === "float";
export const isInteger = (dtype: DType): boolean => DTYPES[dtype].kind === "int" || DTYPES[dtype].kind === "uint";
export const isByte = (dtype: DType): boolean => dtype === "int8" || dtype === "uint8";
export const isBigInt = (dtype: DType): boolean => dtype === "int64" || dtype === "uint64";

/** Whether storage can hold values that the type cannot, so that results have to be rounded or wrapped. */
export function isNarrow(dtype: DType): boolean {
  const { bits, storage } = DTYPES[dtype];
  return storage !== undefined && bits < 8 * storage.BYTES_PER_ELEMENT;
}

/** The least and the greatest value of an integer type. */
export function integerRange(dtype: DType): [bigint, bigint] {
  const { kind, bits } = DTYPES[dtype];
  if (kind === "bool") return [0n, 1n];
  const span = 1n << BigInt(bits);
  return kind === "int" ? [-span / 2n, span / 2n - 1n] : [0n, span - 1n];
}

/** Bytes that `count` elements take in a file. */
export const byteLengthOf = (dtype: DType, count: number): number => Math.ceil((count * DTYPES[dtype].bits) / 8);

export function storageClass(dtype: DType): StorageClass {
  const { storage } = DTYPES[dtype];
  if (!storage) throw new UnsupportedError(`tgc cannot compute with ${dtype} values here`);
  return storage;
}

/** Storage for `count` zeros, or empty strings. */
export function allocate(dtype: DType, count: number): Storage {
  const limit = dtype === "string" ? MAX_STRINGS : MAX_ELEMENTS;
  if (count > limit) throw new UnsupportedError(`a tensor of ${count} elements is over the limit of ${limit}`);
  if (dtype === "string") checkHeap(count * HEAP_PER_STRING, `${count} strings`);
  try {
    return dtype === "string" ? new Array<string>(count).fill("") : new (storageClass(dtype))(count);
  } catch (cause) {
    if (!(cause instanceof RangeError && count > 0)) throw cause;
    throw new UnsupportedError(`there is not enough memory for a tensor of ${count} ${dtype} elements`, { cause });
  }
}
