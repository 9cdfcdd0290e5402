/** The floats of two bytes, between their codes in memory and the float32 in which kernels compute. */
import type { Half } from "../../../tensor/halves.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { fromFloat16, type IrValue, toFloat16 } from "../ir/value.ts";
import { roundToBfloat16 } from "./math.ts";

/** The floats whose codes are in the low half of each lane. */
export const decodeHalves = (dtype: Half, codes: IrValue): IrValue =>
  dtype === "float16" ? fromFloat16(codes) : codes.shl(16).bitcast("vf32");

/** Rounds floats, and gives their codes in the low half of each lane. */
export function encodeHalves(k: KernelBuilder, dtype: Half, floats: IrValue): IrValue {
  if (dtype === "float16") return toFloat16(floats);
  const x = k.let(floats);
  // A NaN may have no mantissa bit in its upper half.
  return x.eq(x).select(roundToBfloat16(x).bitcast("vi32").shr(16), 0x7fc0);
}
