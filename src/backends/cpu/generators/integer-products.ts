/**
 * Products of bytes. A tile multiplies packed operands a and w, which may still have zero points y and z. Then
 * Σ (a - y)(w - z) = Σ a w - y Σ w - z Σ (a - y), and each of the last two sums is a product with ones.
 */
import * as D from "../../../dims/index.ts";
import { channelsLastOrder, type View } from "../../../plan/buffers.ts";
import type { Epilogue, IntegerConvSpec, IntegerMatmulSpec } from "../../../plan/kernel-calls.ts";
import { marginsOf } from "../../../plan/margins.ts";
import * as F from "../../../tensor/formula.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import type { Schedule } from "../schedule.ts";
import { TILES } from "../tiles/index.ts";
import { offsetOfBytes } from "../tiles/packing.ts";
import { padded } from "./channels-last.ts";
import { conv } from "./conv.ts";
import { copy } from "./pointwise.ts";
import { matmul } from "./product.ts";

const SUMS: Epilogue = { formula: F.input(0, "int32"), inputs: [] };

/** The product of a zero point and a sum. Both broadcast to the output. */
interface Correction {
  readonly zero: View | number;
  /** The number that packing has subtracted from the operand, and that is to come off its zero point too. */
  readonly offset: number;
  totals(): View;
}

/** The epilogue, extended to subtract a correction from the product first. */
function corrected({ formula, inputs }: Epilogue, output: View, { zero, offset, totals }: Correction): Epilogue {
  if (zero === offset) return { formula, inputs };
  const added = typeof zero === "number" ? [totals()] : [zero, totals()];
  const factor = typeof zero === "number" ? zero - offset : F.sub(F.cast(F.input(0, zero.dtype), "int32"), offset);
  const sum = F.input(added.length + inputs.length, "int32");
  const result = F.sub(sum, F.mul(F.input(added.length - 1, "int32"), factor));
  return {
    formula: F.withInputs(formula, (index, dtype) =>
      index === inputs.length ? result : F.input(added.length + index, dtype),
    ),
    inputs: [...added.map((view) => D.broadcastLayout(view, output.shape)), ...inputs],
  };
}

/** Weights that are all 1. */
const onesOfB = (s: Schedule, shape: readonly D.Dim[]) =>
  D.broadcastLayout(s.constant(Tensor.scalar(1, "int8")), shape);

/** Elements of A whose four bytes are all 1. */
const onesOfA = (s: Schedule, shape: readonly D.Dim[]) =>
  D.broadcastLayout(s.constant(Tensor.scalar(0x01010101, "int32")), shape);

/** Σ w, which is computed at load if the weights are constant. */
const totalsOfWeights = (s: Schedule, weights: View, how: string, sum: () => View) =>
  s.packed(weights, how, (constant) => (constant ? s.atLoad(sum) : sum()));

export function integerMatmul(s: Schedule, { a, b, inputZero, weightZero, output, epilogue }: IntegerMatmulSpec): void {
  const name = s.target.integerTile;
  const tile = TILES[name];
  const { elements, zero = 0 } = tile.packA(s, a, inputZero, a.shape.length - 1, 1);
  const multiplyPacked = (rows: View, weights: View, result: View, work: Epilogue) => {
    const batched = (view: View) => D.broadcastLayout(view, [...result.shape.slice(0, -2), ...view.shape.slice(-2)]);
    const columns = tile.packB(s, weights, weights.shape.length - 2);
    matmul(s, { a: batched(rows), b: batched(columns), output: result, epilogue: work }, name);
  };
  const totalsOfColumns = (weights: View) =>
    totalsOfWeights(s, weights, "totals of columns", () => {
      const totals = s.allocate("int32", weights.shape.with(-2, 1));
      // The depth is taken from the weights, because that of `a` may be a symbol, which has no value at load.
      const depth = D.ceilDiv(weights.shape[weights.shape.length - 2], tile.termsPerElement);
      multiplyPacked(onesOfA(s, [1, depth]), weights, totals, SUMS);
      return totals;
    });
  /** Σ (a - y) w */
  const multiply = (weights: View, result: View, work: Epilogue) => {
    const correction = { zero, offset: 0, totals: () => totalsOfColumns(weights) };
    multiplyPacked(elements, weights, result, corrected(work, result, correction));
  };
  const totalsOfRows = () => {
    const totals = s.allocate("int32", a.shape.with(-1, 1));
    multiply(onesOfB(s, [b.shape[b.shape.length - 2], 1]), totals, SUMS);
    return totals;
  };
  multiply(
    b,
    output,
    corrected(epilogue, output, { zero: weightZero, offset: offsetOfBytes(b), totals: totalsOfRows }),
  );
}

export function integerConv(s: Schedule, spec: IntegerConvSpec): void {
  const { weights, output, strides, dilations, groups, weightZero } = spec;
  const name = s.target.integerTile;
  const tile = TILES[name];
  const { elements, zero } = tile.packA(s, spec.input, spec.inputZero, 1, groups);
  // Padding stands for the number 0, so it holds whatever zero point the packed image still has.
  const input = padded(s, elements, marginsOf(spec), { byte: zero });
  const order = channelsLastOrder(output.shape.length);
  const [padsBefore, ones] = [0, 1].map((value) => strides.map(() => value));
  const totalsOfFilters = (bytes: View) =>
    totalsOfWeights(s, bytes, "totals of filters", () => {
      const totals = s.allocate("int32", [1, bytes.shape[0], ...ones], { order });
      const channels = D.mul(groups, D.ceilDiv(bytes.shape[1], tile.termsPerElement));
      const window = onesOfA(s, [1, channels, ...bytes.shape.slice(2)]);
      const sliding = { strides: ones, dilations: ones, padsBefore, groups };
      conv(s, { ...sliding, input: window, weights: tile.packB(s, bytes, 1), output: totals, epilogue: SUMS }, name);
      return totals;
    });
  /** Σ (a - y) w */
  const convolve = (bytes: View, result: View, work: Epilogue) => {
    const epilogue = corrected(work, result, { zero: zero ?? 0, offset: 0, totals: () => totalsOfFilters(bytes) });
    const sliding = { strides, dilations, padsBefore, groups };
    conv(s, { ...sliding, input, weights: tile.packB(s, bytes, 1), output: result, epilogue }, name);
  };
  const totalsOfWindows = () => {
    const totals = s.allocate("int32", output.shape.with(1, groups), { order });
    convolve(onesOfB(s, weights.shape.with(0, groups)), totals, SUMS);
    if (groups === 1) return totals;
    // Each group's total serves all of its filters.
    const filters = D.floorDiv(weights.shape[0], groups);
    const repeated = s.allocate("int32", output.shape, { order });
    const shape = totals.shape.toSpliced(2, 0, filters);
    const from = { ...totals, shape, strides: totals.strides.toSpliced(2, 0, 0) };
    copy(s, from, { ...repeated, shape, strides: repeated.strides.toSpliced(1, 0, filters) });
    return repeated;
  };
  const correction = { zero: weightZero, offset: offsetOfBytes(weights), totals: totalsOfWindows };
  convolve(weights, output, corrected(spec.epilogue, output, correction));
}
