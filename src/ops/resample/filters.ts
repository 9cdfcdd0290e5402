/** How much a sample counts at a distance, and how a blend of samples becomes an element again. */
import { integerRange, isFloat, isInteger } from "../../tensor/dtype.ts";
import { roundHalfEven } from "../../tensor/small-floats.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { EvalContext } from "../context.ts";

export interface ResamplingFilter {
  /** The weight is 0 from this distance on. */
  readonly radius: number;
  weight(distance: number): number;
}

export const LINEAR: ResamplingFilter = { radius: 1, weight: (distance) => Math.max(1 - Math.abs(distance), 0) };

/** Keys' cubic convolution. */
export const cubic = (a: number): ResamplingFilter => ({
  radius: 2,
  weight(distance) {
    const d = Math.abs(distance);
    if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
  },
});

export const clamp = (x: number, low: number, high: number): number => Math.min(Math.max(x, low), high);

/** Blended values as the op's output. Integers round and saturate. */
export function interpolated(op: EvalContext, values: Float64Array): Tensor {
  const dtype = op.outputType();
  if (isFloat(dtype)) return op.result(values);
  if (!isInteger(dtype)) op.unsupported(`${dtype} values cannot be interpolated; use the mode nearest`);
  const [low, high] = integerRange(dtype);
  return op.result(Array.from(values, (value) => (value <= low ? low : value >= high ? high : roundHalfEven(value))));
}
