/** Reads index tensors that exporters compute from ranges. */
import * as D from "../../src/dims/index.ts";
import { dependsOnData, Fact } from "../../src/graph/fact.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import { known } from "../../src/ops/context.ts";
import { sliceRanges } from "../../src/ops/layout/slices.ts";
import { isReshape } from "../../src/ops/traits.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { sizeOf } from "../../src/tensor/shape.ts";
import type { Weight } from "../../src/tensor/weight.ts";
import { fillOf } from "../clean/fills.ts";

const MAX_DEPTH = 8;
const MAX_SCANNED = 2 ** 16;

/** value[i, j, …] = start + a·i + b·j + …, with a slope for each axis whose size is not 1. */
export interface Ramp {
  readonly start: D.Dim;
  readonly slopes: D.Dims;
}

export const withoutOnes = (shape: D.Dims): D.Dim[] => shape.filter((dim) => dim !== 1);

/** The one number that a tensor holds, if sizes decide it. */
function soleValue(patch: Rewriter, outlet: OutletId): D.Dim | undefined {
  const values = Fact.valuesOf(patch.fact(outlet));
  return values?.length === 1 && !dependsOnData(values[0]) ? values[0] : undefined;
}

function constantRamp(weight: Weight): Ramp | undefined {
  if (weight.size === 0 || weight.size > MAX_SCANNED) return undefined;
  const values = weight.tensor().numbers();
  const sizes = weight.shape.filter((size) => size !== 1);
  const strides = sizes.map((_, axis) => sizeOf(sizes.slice(axis + 1)));
  const start = values[0];
  const slopes = strides.map((stride) => values[stride] - values[0]);
  const expected = (at: number) =>
    slopes.reduce((sum, slope, axis) => sum + slope * (Math.floor(at / strides[axis]) % sizes[axis]), start);
  const isEven = values.every((value, at) => Number.isSafeInteger(value) && value === expected(at));
  return isEven ? { start, slopes } : undefined;
}

/** An operand's ramp, over the axes of the node's result. */
function broadcastRamp(patch: Rewriter, node: Node, slot: number, depth: number): Ramp {
  const own = patch.shape(node.input(slot));
  const shape = patch.shape(node.output());
  const ramp = known(rampOf(patch, node.input(slot), depth + 1));
  const waiting = [...ramp.slopes];
  const slopes = shape.flatMap((dim, axis) => {
    const size = own[axis + own.length - shape.length] ?? 1;
    if (size === 1) return dim === 1 ? [] : 0;
    return known(D.equals(size, dim) ? waiting.shift() : undefined);
  });
  return { ...ramp, slopes };
}

/** Undefined unless the value is an int64 tensor that follows from sizes, and rises evenly along each axis. */
export function rampOf(patch: Rewriter, value: OutletId, depth = 0): Ramp | undefined {
  if (depth > MAX_DEPTH || patch.dtype(value) !== "int64") return undefined;
  const node = patch.node(value.node);
  const axes = withoutOnes(patch.shape(value));
  const weight = patch.constantAt(value);
  const line = (start: D.Dim, step: D.Dim) => ({ start, slopes: axes.map(() => step) });
  const fill = fillOf(patch, value);
  if (fill !== undefined) return Number.isSafeInteger(fill) ? line(fill, 0) : undefined;
  if (weight) return constantRamp(weight);
  if (isOp(node.op, "Range"))
    return line(known(soleValue(patch, node.input(0))), known(soleValue(patch, node.input(2))));
  if (isReshape(node.op)) {
    const keepsAxes = D.sameDims(withoutOnes(patch.shape(node.input())), axes);
    return keepsAxes ? rampOf(patch, node.input(), depth + 1) : undefined;
  }
  if (isOp(node.op, "Slice") && patch.shape(value).length === 1) {
    const part = known(sliceRanges(patch.read(node))[0]);
    const whole = known(rampOf(patch, node.input(), depth + 1));
    const slope = whole.slopes[0] ?? 0;
    if ([part.start, part.step].some(dependsOnData)) return undefined;
    return line(D.add(whole.start, D.mul(slope, part.start)), D.mul(slope, part.step));
  }
  if (isOp(node.op, "Expand")) return broadcastRamp(patch, node, 0, depth);
  if (isOp(node.op, "Add")) {
    const [a, b] = [0, 1].map((slot) => broadcastRamp(patch, node, slot, depth));
    return { start: D.add(a.start, b.start), slopes: a.slopes.map((slope, axis) => D.add(slope, b.slopes[axis])) };
  }
  if (!isOp(node.op, "Mul")) return undefined;
  const slot = soleValue(patch, node.input(1)) === undefined ? 0 : 1;
  const factor = known(soleValue(patch, node.input(slot)));
  const { start, slopes } = broadcastRamp(patch, node, 1 - slot, depth);
  return { start: D.mul(start, factor), slopes: slopes.map((slope) => D.mul(slope, factor)) };
}
