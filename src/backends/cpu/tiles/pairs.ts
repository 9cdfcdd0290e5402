/**
 * The tile for bytes on a CPU that multiplies pairs of 16-bit integers. An element holds two neighbours along the sum:
 * for A as two 16-bit halves, less their zero point, and for B as two signed bytes.
 */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import * as F from "../../../tensor/formula.ts";
import { apply } from "../ir/value.ts";
import { type IntegerTile, squareShape } from "./tile.ts";

export const BYTE_PAIRS: IntegerTile = {
  termsPerElement: 2,
  elementOfB: "int16",
  sums: "vi32",
  shape: squareShape,
  loadA: (at) => at.as("int32").load("i32"),
  loadB: (at) => at.loadBytePairs(),
  multiplyAdd: (a, b, sum) => sum.add(apply("dot", a, b)),
  offsetOfA: 0,
  termsOfA(_, x, zero) {
    const widened = (index: number, { dtype }: View) => F.cast(F.input(index, dtype), "int16");
    if (typeof zero === "number") return { formula: F.sub(widened(0, x), zero), inputs: [x], zero: 0 };
    const inputs = [x, D.broadcastLayout(zero, x.shape)];
    return { formula: F.sub(widened(0, x), widened(1, zero)), inputs, zero: 0 };
  },
};
