/** Rounding of scalar floats. */
import type { KernelBuilder } from "../ir/builder.ts";
import type { IrValue } from "../ir/value.ts";

/** The nearest float32 to a float64, as a float64. */
export const roundedToSingle = (x: IrValue): IrValue => x.convert("f32").convert("f64");

/** An i64. It saturates at ±2^62, and is 0 for NaN. */
const truncated = (k: KernelBuilder, x: IrValue) =>
  k.let(
    x
      .convert("i64")
      .min(2 ** 62)
      .max(-(2 ** 62)),
  );

export function floorOf(k: KernelBuilder, x: IrValue): IrValue {
  const whole = truncated(k, x);
  return k.let(whole.sub(x.lt(whole.convert(x.type)).convert("i64")));
}

export function ceilOf(k: KernelBuilder, x: IrValue): IrValue {
  const whole = truncated(k, x);
  return k.let(whole.add(whole.convert(x.type).lt(x).convert("i64")));
}
