/**
 * The tile for bytes on a CPU that multiplies pairs of 16-bit integers. An element holds two neighbours along the sum:
 * for A as two 16-bit halves, less their zero point, and for B as two signed bytes.
 */
import * as D from "../../../dims/index.ts";
import * as F from "../../../tensor/formula.ts";
import { apply, load } from "../ir/value.ts";
import { packSignedBytes, packTerms } from "./packing.ts";
import { type IntegerTile, squareShape } from "./tile.ts";

export const BYTE_PAIRS: IntegerTile = {
  termsPerElement: 2,
  elementOfB: "int16",
  sums: "vi32",
  shape: squareShape,
  loadA: (address) => load("i32", "i32", address),
  loadB: (at) => at.loadBytePairs(),
  multiplyAdd: (a, b, sum) => sum.add(apply("dot", a, b)),
  packA(s, x, zero, axis, groups) {
    const inputs = zero ? [x, D.broadcastLayout(zero, x.shape)] : [x];
    const formula = inputs.map(({ dtype }, i) => F.cast(F.input(i, dtype), "int16")).reduce((a, b) => F.sub(a, b));
    return { elements: packTerms(s, { formula, inputs }, axis, groups) };
  },
  packB: (s, x, axis) => packSignedBytes(s, x, axis, "int16"),
};
