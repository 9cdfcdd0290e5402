/**
 * The tile for bytes on a CPU that multiplies pairs of 16-bit integers. An element holds two neighbours along the sum:
 * for A as two 16-bit halves, and for B as two signed bytes.
 */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import * as F from "../../../tensor/formula.ts";
import { range } from "../../../tensor/shape.ts";
import { pointwise } from "../generators/pointwise.ts";
import { apply, load } from "../ir/value.ts";
import type { Schedule } from "../schedule.ts";
import { type IntegerTile, squareShape } from "./tile.ts";

/** x - zero, in pairs along an axis of `groups` equal parts. A part of odd length ends with a 0. */
function centredPairs(s: Schedule, x: View, zero: View | undefined, axis: number, groups = 1): View {
  const length = D.floorDiv(x.shape[axis], groups);
  const count = D.ceilDiv(length, 2);
  const order = [...range(x.shape.length).toSpliced(axis, 1), axis];
  const pairs = s.allocate("int32", x.shape.with(axis, D.mul(count, groups)), { order });
  const byGroup = (view: View, step: D.Dim, groupStep = D.mul(step, length)): View => ({
    ...view,
    shape: x.shape.toSpliced(axis, 1, groups, length),
    strides: view.strides.toSpliced(axis, 1, groupStep, step),
  });
  const halves = { ...pairs, dtype: "int16", strides: pairs.strides.map((stride) => D.mul(stride, 2)) } as const;
  const output = byGroup(halves, 1, D.mul(count, 2));
  const inputs = (zero ? [x, D.broadcastLayout(zero, x.shape)] : [x]).map((view) => byGroup(view, view.strides[axis]));
  const formula = inputs.map(({ dtype }, i) => F.cast(F.input(i, dtype), "int16")).reduce((a, b) => F.sub(a, b));
  pointwise(s, { formula, inputs, output });
  const spare = D.sliceLayout(output, axis + 1, length, D.mod(length, 2));
  if (!spare.shape.includes(0)) pointwise(s, { formula: F.constant(0, "int16"), inputs: [], output: spare });
  return pairs;
}

/** The number that `signedPairs` subtracts from each byte. */
const offsetOfBytes = ({ dtype }: View): number => (dtype === "uint8" ? 128 : 0);

/** Bytes as signed ones, in pairs along an axis. An odd length ends with a 0. */
function signedPairs(s: Schedule, x: View, axis: number): View {
  const whole = D.floorDiv(x.shape[axis], 2);
  const rest = D.mod(x.shape[axis], 2);
  const [low, high] = [0, 1].map((i) => F.sub(F.cast(F.input(i, x.dtype), "int16"), offsetOfBytes(x)));
  const lone = F.and(low, 0xff);
  return s.packed(x, `pairs along ${axis}`, (constant) => {
    const pairs = s.allocate("int16", x.shape.with(axis, D.add(whole, rest)), { order: D.axisOrder(x), constant });
    const inputs = [0, 1].map((first) => D.sliceLayout(x, axis, first, whole, 2));
    pointwise(s, { formula: F.or(lone, F.mul(high, 0x100)), inputs, output: D.sliceLayout(pairs, axis, 0, whole) });
    if (rest !== 0) {
      const last = D.sliceLayout(x, axis, D.mul(whole, 2), rest);
      pointwise(s, { formula: lone, inputs: [last], output: D.sliceLayout(pairs, axis, whole, rest) });
    }
    return pairs;
  });
}

export const BYTE_PAIRS: IntegerTile = {
  termsPerElement: 2,
  elementOfB: "int16",
  sums: "vi32",
  shape: squareShape,
  loadA: (address) => load("i32", "i32", address),
  loadB: (at) => at.loadBytePairs(),
  multiplyAdd: (a, b, sum) => sum.add(apply("dot", a, b)),
  packA: centredPairs,
  packB: signedPairs,
  offsetOfB: offsetOfBytes,
};
