/**
 * The tiles for CPUs that multiply four bytes by four bytes in each lane. An element holds four neighbours along the
 * sum, and those of A are unsigned. A byte has no room for a difference of bytes, so A keeps its zero point.
 */
import type { View } from "../../../plan/buffers.ts";
import * as F from "../../../tensor/formula.ts";
import { pointwise } from "../generators/pointwise.ts";
import { apply } from "../ir/value.ts";
import type { Schedule } from "../schedule.ts";
import { type IntegerTile, squareShape, type ZeroPoint } from "./tile.ts";

/** A byte as an unsigned one. A signed byte is raised by 128. */
function unsigned({ dtype }: View): F.Formula {
  const byte = F.input(0, dtype);
  return dtype === "uint8" ? byte : F.cast(F.add(F.cast(byte, "int32"), 128), "uint8");
}

function unsignedZeroPoint(s: Schedule, x: View, zero: ZeroPoint): ZeroPoint {
  if (x.dtype === "uint8") return zero;
  if (typeof zero === "number") return zero + 128;
  return s.packed(zero, "unsigned", (constant) => {
    const output = s.allocate("uint8", zero.shape, { constant });
    pointwise(s, { formula: unsigned(zero), inputs: [zero], output });
    return output;
  });
}

/** For VNNI, which multiplies unsigned bytes by signed ones. */
export const BYTE_QUADS: IntegerTile = {
  termsPerElement: 4,
  elementOfB: "int32",
  sums: "vi32",
  shape: squareShape,
  loadA: (at) => at.as("int32").load("i32"),
  loadB: (at) => at.load("vi32"),
  multiplyAdd: (a, b, sum) => apply("dot4", sum, a, b),
  offsetOfA: 0,
  termsOfA: (s, x, zero) => ({ formula: unsigned(x), inputs: [x], zero: unsignedZeroPoint(s, x, zero) }),
};

/** How far from 0 two paired weights may add up for `SMALL_QUADS`: 255 · 128 is just under 2^15. */
export const MAX_SMALL_PAIR = 128;

/** For AVX2 and relaxed SIMD, which add two products in 16 bits. It is exact only for weights whose pairs have small sums. */
export const SMALL_QUADS: IntegerTile = {
  ...BYTE_QUADS,
  multiplyAdd: (a, b, sum) => apply("dot4Small", sum, a, b),
};

/** For NEON's `sdot`, which takes signed bytes on both sides. Flipping the top bit of a byte subtracts 128. */
export const SIGNED_QUADS: IntegerTile = {
  ...BYTE_QUADS,
  multiplyAdd: (a, b, sum) => apply("dot4Signed", sum, apply("xor", a, 0x80808080), b),
  offsetOfA: 128,
};
