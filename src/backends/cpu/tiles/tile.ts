/** A tile is the innermost step of a product: a block of sums that stays in registers. One driver serves all tiles. */
import type { View } from "../../../plan/buffers.ts";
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
  loadA(address: IrValue): IrValue;
  loadB(at: Pointer): IrValue;
  /** sum + a · b, in each lane. */
  multiplyAdd(a: IrValue, b: IrValue, sum: IrValue): IrValue;
}

export interface PackedA {
  readonly elements: View;
  /** The zero point that is still to be subtracted, as uint8. Only a tile with four terms in an element leaves one. */
  readonly zero?: View;
}

/** A tile for bytes. It says how they are packed into its elements. */
export interface IntegerTile extends Tile {
  /** x - zero, as elements of A along an axis of `groups` equal parts. */
  packA(s: Schedule, x: View, zero: View | undefined, axis: number, groups: number): PackedA;
  /** x - `offsetOfBytes(x)`, as elements of B along an axis. */
  packB(s: Schedule, x: View, axis: number): View;
}

/** The tile is nearly square, so that each load is used in many sums. */
export function squareShape({ lanes, accumulators }: Target): TileShape {
  const vectors = accumulators >= 24 ? 4 : 2;
  return { rows: Math.floor(accumulators / vectors), columns: vectors * lanes };
}
