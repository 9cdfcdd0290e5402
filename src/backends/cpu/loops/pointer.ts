import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import { DTYPES, type DType, isFloat } from "../../../tensor/dtype.ts";
import { widthOf } from "../contract.ts";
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

function cellOf(dtype: DType): ScalarMemoryType {
  if (isFloat(dtype)) return "f32";
  const bits = 8 * widthOf(dtype);
  return `${DTYPES[dtype].kind === "int" || bits === 64 ? "i" : "u"}${bits}` as ScalarMemoryType;
}

const narrowCellOf = (dtype: DType) => `v${cellOf(dtype)}` as NarrowMemoryType;

/**
 * A pointer to an element. A constant forward offset is kept apart from the address, so that it can be folded into a
 * load or store.
 */
export class Pointer {
  constructor(
    readonly dtype: DType,
    private readonly base: IrValue,
    private readonly offset = 0,
  ) {}

  /** A view's first element. */
  static to(k: KernelBuilder, kind: "read" | "write", { dtype, buffer, offset }: View): Pointer {
    return new Pointer(dtype, k.address(kind, buffer, D.mul(offset, widthOf(dtype))));
  }

  get address(): IrValue {
    return this.base.add(this.offset);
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

  /** One element as a scalar type, consecutive words as a vf32, or consecutive integers as a vi32. */
  load(type: Type): IrValue {
    if (type === "vi32" && widthOf(this.dtype) === 4) return this.load("vf32").bitcast(type);
    if (type === "vi32") return load(type, narrowCellOf(this.dtype), this.base, this.offset);
    return load(type, type === "vf32" ? type : cellOf(this.dtype), this.base, this.offset);
  }

  /** Consecutive signed bytes, each widened to half a lane. */
  loadBytePairs(): IrValue {
    return load("vi32", "vi8x2", this.base, this.offset);
  }

  store(k: KernelBuilder, value: IrValue, count?: IrValue): void {
    const { dtype, base, offset } = this;
    if (value.type !== "vi32") k.store(value.type === "vf32" ? "vf32" : cellOf(dtype), base, offset, value, count);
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
