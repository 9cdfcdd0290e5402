import type { View } from "../../../plan/buffers.ts";
import { DTYPES, type DType, isFloat } from "../../../tensor/dtype.ts";
import { isHalf } from "../../../tensor/halves.ts";
import { byteOffsetOf, storedTypeOf, widthOf } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import {
  type IrOperand,
  type IrValue,
  lift,
  load,
  type NarrowMemoryType,
  type ScalarMemoryType,
  type Type,
} from "../ir/value.ts";
import { decodeHalves, encodeHalves } from "./halves.ts";

function cellOf(dtype: DType): ScalarMemoryType {
  if (isFloat(dtype)) return "f32";
  const bits = 8 * widthOf(dtype);
  return `${DTYPES[dtype].kind === "int" || bits === 64 ? "i" : "u"}${bits}` as ScalarMemoryType;
}

const narrowCellOf = (dtype: DType) => `v${cellOf(dtype)}` as NarrowMemoryType;

/**
 * A pointer to an element that is stored as `dtype`. Floats of two bytes are loaded and stored as float32 values. A
 * constant forward offset is kept apart from the address, so that it can be folded into a load or store.
 */
export class Pointer {
  constructor(
    readonly dtype: DType,
    private readonly base: IrValue,
    private readonly offset = 0,
  ) {}

  /** A view's first element. */
  static to(k: KernelBuilder, kind: "read" | "write", view: View): Pointer {
    return new Pointer(storedTypeOf(view), k.address(kind, view.buffer, byteOffsetOf(view)));
  }

  get address(): IrValue {
    return this.base.add(this.offset);
  }

  /** The same memory, read as another type. */
  as(dtype: DType): Pointer {
    return new Pointer(dtype, this.base, this.offset);
  }

  plus(elements: IrOperand): Pointer {
    const bytes = lift(elements).mul(widthOf(this.dtype));
    const { known = -1 } = bytes;
    if (known >= 0) return new Pointer(this.dtype, this.base, this.offset + known);
    return new Pointer(this.dtype, this.address.add(bytes));
  }

  /** The same pointer, with its address computed once, into a local. */
  pin(k: KernelBuilder): Pointer {
    return new Pointer(this.dtype, k.let(this.base), this.offset);
  }

  /** One element as a scalar type, consecutive floats or words as a vf32, or consecutive integers as a vi32. */
  load(type: Type): IrValue {
    if (isHalf(this.dtype)) {
      const codes = this.as("uint16");
      if (type === "vf32") return decodeHalves(this.dtype, codes.load("vi32"));
      return lift(decodeHalves(this.dtype, codes.load("i32").splat()).lane(0), type);
    }
    if (type === "vi32" && widthOf(this.dtype) === 4) return this.load("vf32").bitcast(type);
    if (type === "vi32") return load(type, narrowCellOf(this.dtype), this.base, this.offset);
    return load(type, type === "vf32" ? type : cellOf(this.dtype), this.base, this.offset);
  }

  /** Consecutive signed bytes, each widened to half a lane. */
  loadBytePairs(): IrValue {
    return load("vi32", "vi8x2", this.base, this.offset);
  }

  /** Stores a scalar, a vector, or the first `count` lanes of a vector: at least one, and not all. */
  store(k: KernelBuilder, value: IrValue, count?: IrValue): void {
    const { dtype, base, offset } = this;
    if (isHalf(dtype)) {
      const codes =
        value.type === "vf32" ? encodeHalves(k, dtype, value) : encodeHalves(k, dtype, value.splat()).lane(0);
      this.as("uint16").store(k, codes, count);
    } else if (value.type !== "vi32")
      k.store(value.type === "vf32" ? "vf32" : cellOf(dtype), base, offset, value, count);
    else if (widthOf(dtype) === 4) this.store(k, value.bitcast("vf32"), count);
    else k.store(narrowCellOf(dtype), base, offset, value, count);
  }
}

/** Indices or addresses in memory. */
export class IndexTable {
  constructor(readonly address: IrValue) {}

  static bytes(entries: number): number {
    return entries * widthOf("int64");
  }

  get(i: IrOperand): IrValue {
    return new Pointer("int64", this.address).plus(i).load("i64").convert("index");
  }

  set(k: KernelBuilder, i: IrOperand, index: IrValue): void {
    new Pointer("int64", this.address).plus(i).store(k, index.convert("i64"));
  }
}
