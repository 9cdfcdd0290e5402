/** The associative operations that reductions and scans apply along a row. */
import * as D from "../../dims/index.ts";
import { type DType, integerRange, isFloat, type Scalar } from "../../tensor/dtype.ts";
import type { Tensor } from "../../tensor/tensor.ts";

export interface ReductionFold {
  /** An infinite one stands for that end of an integer type's range. */
  readonly identity: number;
  floats(a: number, b: number): number;
  integers(a: bigint, b: bigint): bigint;
  dims(a: D.Dim, b: D.Dim): D.Dim;
}

export const SUM: ReductionFold = { identity: 0, floats: (a, b) => a + b, integers: (a, b) => a + b, dims: D.add };

export const PRODUCT: ReductionFold = {
  identity: 1,
  floats: (a, b) => a * b,
  integers: (a, b) => BigInt.asIntN(64, a * b),
  dims: D.mul,
};

export const MAX: ReductionFold = {
  identity: -Infinity,
  floats: Math.max,
  integers: (a, b) => (a - b > 0n ? a : b),
  dims: D.max,
};

export const MIN: ReductionFold = {
  identity: Infinity,
  floats: Math.min,
  integers: (a, b) => (a - b < 0n ? a : b),
  dims: D.min,
};

const integerIdentity = ({ identity }: ReductionFold, dtype: DType) =>
  Number.isFinite(identity) ? BigInt(identity) : integerRange(dtype)[identity < 0 ? 0 : 1];

/** A fold and the elements that it is applied to: doubles for floats, and bigints for the rest. */
interface Accumulation {
  readonly values: ArrayLike<Scalar>;
  readonly identity: Scalar;
  combine(total: Scalar, value: Scalar): Scalar;
}

export function accumulation(fold: ReductionFold, { dtype, data: values }: Tensor): Accumulation {
  if (isFloat(dtype)) return { values, identity: fold.identity, combine: fold.floats };
  const combine = (total: bigint, value: Scalar) => fold.integers(total, BigInt(value));
  return { values, identity: integerIdentity(fold, dtype), combine };
}
