/**
 * Products of bytes. A tile multiplies a - its zero point by w, the weights less an offset of the tile's. With z for
 * the rest of the weights' zero point, Σ a (w - z) = Σ a w - z Σ a, and Σ a is a product with ones.
 */
import * as D from "../../../dims/index.ts";
import { channelsLastOrder, type View } from "../../../plan/buffers.ts";
import type { Epilogue, IntegerConvSpec, IntegerMatmulSpec } from "../../../plan/kernel-calls.ts";
import * as F from "../../../tensor/formula.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import type { Schedule } from "../schedule.ts";
import { TILES } from "../tiles/index.ts";
import { conv } from "./conv.ts";
import { copy } from "./pointwise.ts";
import { matmul } from "./product.ts";

const SUMS: Epilogue = { formula: F.input(0, "int32"), inputs: [] };

interface Correction {
  readonly weightZero: View | number;
  /** The number that the tile's packing has subtracted from each weight. */
  readonly offset: number;
  /** Computes Σ a as a product with the given weight of 1. The result broadcasts to the output. */
  totalsOf(one: View): View;
}

/** The epilogue, extended to subtract z Σ a from the product first. */
function corrected(s: Schedule, { formula, inputs }: Epilogue, output: View, correction: Correction): Epilogue {
  const { weightZero, offset, totalsOf } = correction;
  if (weightZero === offset) return { formula, inputs };
  const totals = totalsOf(s.constant(Tensor.scalar(1, "int8")));
  const added = typeof weightZero === "number" ? [totals] : [weightZero, totals];
  const zero =
    typeof weightZero === "number" ? weightZero - offset : F.sub(F.cast(F.input(0, weightZero.dtype), "int32"), offset);
  const sum = F.input(added.length + inputs.length, "int32");
  const result = F.sub(sum, F.mul(F.input(added.length - 1, "int32"), zero));
  return {
    formula: F.withInputs(formula, (index, dtype) =>
      index === inputs.length ? result : F.input(added.length + index, dtype),
    ),
    inputs: [...added.map((view) => D.broadcastLayout(view, output.shape)), ...inputs],
  };
}

export function integerMatmul(s: Schedule, { a, b, inputZero, weightZero, output, epilogue }: IntegerMatmulSpec): void {
  const name = s.target.integerTile;
  const tile = TILES[name];
  const packed = tile.packA(s, a, inputZero, a.shape.length - 1);
  const multiply = (weights: View, result: View, work: Epilogue) => {
    const batched = (view: View) => D.broadcastLayout(view, [...result.shape.slice(0, -2), ...view.shape.slice(-2)]);
    const columns = tile.packB(s, weights, weights.shape.length - 2);
    matmul(s, { a: batched(packed), b: batched(columns), output: result, epilogue: work }, name);
  };
  const totalsOf = (one: View) => {
    const totals = s.allocate("int32", a.shape.with(-1, 1));
    multiply(D.broadcastLayout(one, [b.shape[b.shape.length - 2], 1]), totals, SUMS);
    return totals;
  };
  multiply(b, output, corrected(s, epilogue, output, { weightZero, offset: tile.offsetOfB(b), totalsOf }));
}

export function integerConv(s: Schedule, spec: IntegerConvSpec): void {
  const { weights, output, strides, dilations, padsBefore, groups, weightZero } = spec;
  const name = s.target.integerTile;
  const tile = TILES[name];
  const shared = {
    input: tile.packA(s, spec.input, spec.inputZero, 1, groups),
    strides,
    dilations,
    padsBefore,
    groups,
  };
  const convolve = (bytes: View, result: View, epilogue: Epilogue) =>
    conv(s, { ...shared, weights: tile.packB(s, bytes, 1), output: result, epilogue }, name);
  const totalsOf = (one: View) => {
    const order = channelsLastOrder(output.shape.length);
    const totals = s.allocate("int32", output.shape.with(1, groups), { order });
    convolve(D.broadcastLayout(one, weights.shape.with(0, groups)), totals, SUMS);
    if (groups === 1) return totals;
    // Each group's total serves all of its filters.
    const filters = D.floorDiv(weights.shape[0], groups);
    const repeated = s.allocate("int32", output.shape, { order });
    const shape = totals.shape.toSpliced(2, 0, filters);
    const from = { ...totals, shape, strides: totals.strides.toSpliced(2, 0, 0) };
    copy(s, from, { ...repeated, shape, strides: repeated.strides.toSpliced(1, 0, filters) });
    return repeated;
  };
  convolve(
    weights,
    output,
    corrected(s, spec.epilogue, output, { weightZero, offset: tile.offsetOfB(weights), totalsOf }),
  );
}
