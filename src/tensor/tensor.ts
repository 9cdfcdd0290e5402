import { InputError, quote } from "../errors.ts";
import { converterTo, type ScalarLike } from "./convert.ts";
import {
  allocate,
  DTYPES,
  type DType,
  type Elements,
  isDType,
  isNarrow,
  type NumberStorage,
  type Scalar,
  type Storage,
  type StorageOf,
} from "./dtype.ts";
import { inThisRealm } from "./realm.ts";
import { forEachIndex, offsetOf, type Shape, sameShape, sizeOf, stridesOf } from "./shape.ts";

/** The values that give each element type, where none is named. An empty array is float32, whatever it is typed as. */
interface ValuesByType {
  float32: Float32Array | readonly number[];
  float64: Float64Array;
  int8: Int8Array;
  int16: Int16Array;
  int32: Int32Array;
  int64: BigInt64Array | readonly [bigint, ...bigint[]];
  uint8: Uint8Array | Uint8ClampedArray;
  uint16: Uint16Array;
  uint32: Uint32Array;
  uint64: BigUint64Array;
  bool: readonly [boolean, ...boolean[]];
  string: readonly [string, ...string[]];
}

/** What `dtypeOf` gives, as far as the type of the values tells. */
type DTypeOf<Values> = Values extends ValuesByType[keyof ValuesByType]
  ? { [Type in keyof ValuesByType]: Values extends ValuesByType[Type] ? Type : never }[keyof ValuesByType]
  : DType;

/**
 * A strided view of typed storage. Views share their storage, so nothing writes to a tensor once it is made. `Type` is
 * the element type, where that is known, and decides the type of `data`.
 */
export class Tensor<Type extends DType = DType> {
  readonly size: number;
  readonly storage: Storage;

  /** Shares the storage's memory. `Tensor.from` checks and converts. */
  constructor(
    readonly dtype: DType,
    readonly shape: Shape,
    storage: Storage,
    readonly strides: readonly number[] = stridesOf(shape),
    readonly offset = 0,
  ) {
    this.size = sizeOf(shape);
    this.storage = withoutSubclass(storage, dtype);
  }

  /**
   * A tensor of row-major values. Without `dtype`, a typed array gives its own type, and plain numbers are float32.
   * A typed array that already is the type's storage is shared; other values are rounded or wrapped into the type.
   */
  static from<const Values extends ArrayLike<ScalarLike>>(values: Values, shape?: Shape): Tensor<DTypeOf<Values>>;
  static from<Type extends DType>(values: ArrayLike<ScalarLike>, shape: Shape | undefined, dtype: Type): Tensor<Type>;
  static from(values: ArrayLike<ScalarLike>, shape?: Shape, dtype?: DType): Tensor;
  static from(
    given: ArrayLike<ScalarLike>,
    shape: Shape = [given.length],
    dtype = dtypeOf(inThisRealm(given)),
  ): Tensor {
    const values = inThisRealm(given);
    if (!shape.every((extent) => Number.isSafeInteger(extent) && extent >= 0)) {
      throw new InputError(`[${shape.join(", ")}] is not a shape: each size must be a whole number, 0 or more`);
    }
    if (sizeOf(shape) !== values.length) {
      throw new InputError(
        `shape [${shape.join(", ")}] holds ${sizeOf(shape)} values, but ${values.length} were given`,
      );
    }
    if (!isDType(dtype))
      throw new InputError(`${quote(String(dtype))} is not an element type, such as "float32" or "int64"`);
    if (typeof values[0] === "object") throw new InputError("the values must be one flat list: give the shape apart");
    const { storage: Native } = DTYPES[dtype];
    if (Native && values instanceof Native && !isNarrow(dtype) && dtype !== "bool") {
      return new Tensor(dtype, [...shape], values);
    }
    const storage = allocate(dtype, values.length);
    const elements: Elements = storage;
    const convert = converterTo(dtype);
    for (let i = 0; i < values.length; i++) elements[i] = convert(values[i]);
    return new Tensor(dtype, [...shape], storage);
  }

  static scalar<Value extends ScalarLike>(value: Value): Tensor<DTypeOf<[Value]>>;
  static scalar<Type extends DType>(value: ScalarLike, dtype: Type): Tensor<Type>;
  static scalar(value: ScalarLike, dtype?: DType): Tensor;
  static scalar(value: ScalarLike, dtype?: DType): Tensor {
    return Tensor.from([value], [], dtype);
  }

  static zeros(shape: Shape): Tensor<"float32">;
  static zeros<Type extends DType>(shape: Shape, dtype: Type): Tensor<Type>;
  static zeros(shape: Shape, dtype?: DType): Tensor;
  static zeros(shape: Shape, dtype: DType = "float32"): Tensor {
    return new Tensor(dtype, shape, allocate(dtype, sizeOf(shape)));
  }

  get rank(): number {
    return this.shape.length;
  }

  get isContiguous(): boolean {
    for (let axis = this.rank - 1, stride = 1; axis >= 0; stride *= this.shape[axis--]) {
      if (this.shape[axis] !== 1 && this.strides[axis] !== stride) return this.size === 0;
    }
    return true;
  }

  /** The elements in row-major order: the storage itself where it lies that way, else a new copy on each read. */
  get data(): StorageOf<Type> {
    return elementsOf(this) as StorageOf<Type>;
  }

  /** `data` as numbers. 64-bit integers beyond 2^53 round. */
  numbers(): NumberStorage {
    const data: Storage = this.data;
    const isWide = Array.isArray(data) || data instanceof BigInt64Array || data instanceof BigUint64Array;
    if (!isWide) return data;
    const numbers = new Float64Array(data.length);
    for (let i = 0; i < data.length; i++) numbers[i] = Number(data[i]);
    return numbers;
  }

  /** The element at an index; with none, the first. */
  get(...index: number[]): Scalar {
    return this.storage[this.offset + offsetOf(index, this.strides)];
  }

  /** A contiguous tensor that shares nothing with this one. */
  copy(): Tensor<Type> {
    const { shape, strides, storage, offset, size, dtype } = this;
    if (this.isContiguous) return new Tensor(dtype, shape, storage.slice(offset, offset + size));
    const copied = allocate(dtype, size);
    const [width, step] = [shape[this.rank - 1], strides[this.rank - 1]];
    forEachIndex(shape.slice(0, -1), (index, row) =>
      copyRow(copied, row * width, width, storage, offset + offsetOf(index, strides), step),
    );
    return new Tensor(dtype, shape, copied);
  }

  reshape(shape: Shape): Tensor<Type> {
    if (sizeOf(shape) !== this.size) throw new InputError(`cannot reshape ${this} to [${shape.join(", ")}]`);
    return new Tensor(this.dtype, shape, this.data);
  }

  /** Axis `i` of the result is axis `perm[i]` of this tensor. */
  transpose(perm: readonly number[]): Tensor<Type> {
    const pick = (values: readonly number[]) => perm.map((axis) => values[axis]);
    return new Tensor(this.dtype, pick(this.shape), this.storage, pick(this.strides), this.offset);
  }

  /** `count` entries along an axis, from `start`. */
  slice(axis: number, start: number, count: number, step = 1): Tensor<Type> {
    const stride = this.strides[axis];
    const strides = this.strides.with(axis, stride * step);
    return new Tensor(this.dtype, this.shape.with(axis, count), this.storage, strides, this.offset + start * stride);
  }

  broadcastTo(shape: Shape): Tensor<Type> {
    if (sameShape(shape, this.shape)) return this;
    const added = shape.length - this.rank;
    if (added < 0 || this.shape.some((extent, axis) => extent !== 1 && extent !== shape[axis + added])) {
      throw new InputError(`cannot broadcast ${this} to [${shape.join(", ")}]`);
    }
    const strides = shape.map((_, axis) => (this.shape[axis - added] > 1 ? this.strides[axis - added] : 0));
    return new Tensor(this.dtype, shape, this.storage, strides, this.offset);
  }

  /** Floats round to nearest; integers truncate, then wrap. */
  cast<Other extends DType>(dtype: Other): Tensor<Other> {
    return dtype === this.dtype ? (this as Tensor as Tensor<Other>) : Tensor.from(this.data, this.shape, dtype);
  }

  toString(): string {
    return `${this.dtype}[${this.shape.join(", ")}]`;
  }
}

function elementsOf(tensor: Tensor): Storage {
  const { storage, offset, size } = tensor;
  if (!tensor.isContiguous) return tensor.copy().storage;
  if (offset === 0 && storage.length === size) return storage;
  return Array.isArray(storage) ? storage.slice(offset, offset + size) : storage.subarray(offset, offset + size);
}

/** The same memory as a plain typed array. A subclass may behave otherwise: `slice` of Node's Buffer does not copy. */
function withoutSubclass(storage: Storage, dtype: DType): Storage {
  const Native = DTYPES[dtype]?.storage;
  if (!Native || storage.constructor === Native || Array.isArray(storage) || !(storage instanceof Native))
    return storage;
  return new Native(storage.buffer, storage.byteOffset, storage.length);
}

function copyRow(to: Elements, start: number, width: number, from: Elements, first: number, step: number): void {
  for (let i = 0; i < width; i++) to[start + i] = from[first + i * step];
}

/** `Array.from(elements, change)`, which takes many times as long. */
export function mapElements<T, U>(elements: ArrayLike<T>, change: (element: T) => U): U[] {
  const list: U[] = [];
  for (let i = 0; i < elements.length; i++) list.push(change(elements[i]));
  return list;
}

function dtypeOf(values: ArrayLike<ScalarLike>): DType {
  // Each storage class is listed first under the type that it is named for.
  const own = Object.entries(DTYPES).find(([, { storage }]) => storage && values instanceof storage);
  if (own) return own[0] as DType;
  if (values instanceof Uint8ClampedArray) return "uint8";
  const byJsType: Record<string, DType> = { bigint: "int64", boolean: "bool", string: "string" };
  return byJsType[typeof values[0]] ?? "float32";
}
