import * as D from "../../dims/index.ts";
import { DTYPES, type DType, isFloat } from "../../tensor/dtype.ts";
import { type View, widthOf } from "../contract.ts";
import type { Builder } from "../ir/builder.ts";
import { type Cell, lift, load, type Operand, type Type, type Value } from "../ir/value.ts";

function cellOf(dtype: DType): Cell {
  if (isFloat(dtype)) return "f32";
  const bits = 8 * widthOf(dtype);
  return `${DTYPES[dtype].kind === "int" || bits === 64 ? "i" : "u"}${bits}` as Cell;
}

/** The place of an element. A constant step forward stays apart from the address, and ends up inside the load. */
export class Pointer {
  constructor(
    readonly dtype: DType,
    private readonly base: Value,
    private readonly offset = 0,
  ) {}

  /** A view's first element. */
  static to(k: Builder, kind: "read" | "write", { dtype, region, offset }: View): Pointer {
    return new Pointer(dtype, k.address(kind, region, D.mul(offset, widthOf(dtype))));
  }

  get address(): Value {
    return this.base.add(this.offset);
  }

  plus(elements: Operand): Pointer {
    const bytes = lift(elements).mul(widthOf(this.dtype));
    const { known = -1 } = bytes;
    if (known >= 0) return new Pointer(this.dtype, this.base, this.offset + known);
    return new Pointer(this.dtype, this.address.add(bytes));
  }

  /** The same place, with its address computed here, once. */
  pin(k: Builder): Pointer {
    return new Pointer(this.dtype, k.let(this.base), this.offset);
  }

  /** One element as a scalar type, or consecutive words as a vector. */
  load(type: Type): Value {
    return load(type, type === "vf32" ? type : cellOf(this.dtype), this.base, this.offset);
  }

  store(k: Builder, value: Value, count?: Value): void {
    k.store(value.type === "vf32" ? "vf32" : cellOf(this.dtype), this.base, this.offset, value, count);
  }
}
