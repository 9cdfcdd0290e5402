/**
 * The tile for a CPU that multiplies four unsigned bytes by four signed ones in each lane, as VNNI does. An element
 * holds four neighbours along the sum. A byte has no room for a difference of bytes, so A keeps its zero point.
 */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import * as F from "../../../tensor/formula.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import { pointwise } from "../generators/pointwise.ts";
import { apply, load } from "../ir/value.ts";
import type { Schedule } from "../schedule.ts";
import { packSignedBytes, packTerms } from "./packing.ts";
import { type IntegerTile, squareShape } from "./tile.ts";

/** A byte as an unsigned one. A signed byte is raised by 128. */
function unsigned({ dtype }: View): F.Formula {
  const byte = F.input(0, dtype);
  return dtype === "uint8" ? byte : F.cast(F.add(F.cast(byte, "int32"), 128), "uint8");
}

/** The same memory as elements of A, if unsigned bytes already lie in whole elements. */
function asElements(x: View, axis: number, groups: number): View | undefined {
  const steps = [D.floorDiv(x.shape[axis], groups), x.offset, ...x.strides.toSpliced(axis, 1)];
  if (x.dtype !== "uint8" || x.strides[axis] !== 1 || steps.some((step) => D.mod(step, 4) !== 0)) return undefined;
  const quarter = (dim: D.Dim) => D.floorDiv(dim, 4);
  const shape = x.shape.with(axis, quarter(x.shape[axis]));
  return { ...x, dtype: "int32", shape, strides: x.strides.map(quarter).with(axis, 1), offset: quarter(x.offset) };
}

function unsignedZeroPoint(s: Schedule, x: View, zero: View | undefined): View | undefined {
  if (x.dtype === "uint8") return zero;
  if (!zero) return s.constant(Tensor.scalar(128, "uint8"));
  return s.packed(zero, "unsigned", (constant) => {
    const output = s.allocate("uint8", zero.shape, { constant });
    pointwise(s, { formula: unsigned(zero), inputs: [zero], output });
    return output;
  });
}

export const BYTE_QUADS: IntegerTile = {
  termsPerElement: 4,
  elementOfB: "int32",
  sums: "vi32",
  shape: squareShape,
  loadA: (address) => load("i32", "i32", address),
  loadB: (at) => at.load("vi32"),
  multiplyAdd: (a, b, sum) => apply("dot4", sum, a, b),
  packA: (s, x, zero, axis, groups) => ({
    elements: asElements(x, axis, groups) ?? packTerms(s, { formula: unsigned(x), inputs: [x] }, axis, groups),
    zero: unsignedZeroPoint(s, x, zero),
  }),
  packB: (s, x, axis) => packSignedBytes(s, x, axis, "int32"),
};
