/** A tile is the innermost step of a product: a block of sums that stays in registers. One driver serves all tiles. */
import type { View } from "../../../plan/buffers.ts";
import type { Pointwise } from "../../../plan/kernel-calls.ts";
import type { DType } from "../../../tensor/dtype.ts";
import type { Target } from "../contract.ts";
import type { IrValue } from "../ir/value.ts";
import type { Pointer } from "../loops/pointer.ts";
import type { Schedule } from "../schedule.ts";

export interface TileShape {
  readonly rows: number;
  /** The width of a panel of B: a whole number of vectors. */
  readonly columns: number;
}

/** A tile multiplies elements of A, which take four bytes each, by vectors of elements of B. */
export interface Tile {
  /** How many consecutive terms of the sum are packed in one element of each operand. */
  readonly termsPerElement: number;
  /** A type that is as wide as an element of B. */
  readonly elementOfB: DType;
  readonly sums: "vf32" | "vi32";
  shape(target: Target): TileShape;
  loadA(at: Pointer): IrValue;
  loadB(at: Pointer): IrValue;
  /** sum + a · b, in each lane. */
  multiplyAdd(a: IrValue, b: IrValue, sum: IrValue): IrValue;
}

/** A zero point: a view that broadcasts to its operand, or a number. */
export type ZeroPoint = View | number;

/** The terms of A, as a formula of views that have one shape. The formula's type is that of a term. */
export interface Terms extends Pointwise {
  /** The zero point that the terms still have. A view of it holds uint8. */
  readonly zero: ZeroPoint;
}

/** A tile for bytes. Those of B are signed. */
export interface IntegerTile extends Tile {
  /** The number that `multiplyAdd` subtracts from each term of A. */
  readonly offsetOfA: number;
  termsOfA(s: Schedule, x: View, zero: ZeroPoint): Terms;
}

/** The tile is nearly square, so that each load is used in many sums. */
export function squareShape({ lanes, accumulators }: Target): TileShape {
  const vectors = accumulators >= 24 ? 4 : 2;
  return { rows: Math.floor(accumulators / vectors), columns: vectors * lanes };
}
