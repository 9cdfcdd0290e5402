/** Products of matrices, of floats and of bytes. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { IntegerMatmulSpec, MatmulSpec, ZeroPoints } from "../../../plan/kernel-calls.ts";
import { range } from "../../../tensor/shape.ts";
import { regrouped } from "../loops/axes.ts";
import { multiply } from "../products/multiply.ts";
import { FLOATS, type Operand, type Product } from "../products/product.ts";
import { BYTES, fourAlong, returnQuad, withoutZeroPoints, zeroAt } from "../products/quads.ts";
import type { Schedule } from "../schedule.ts";
import type { Shader } from "../wgsl/shader.ts";

/** An operand with the result's axes, where it has a stride of 0 along the other's lines, and a last axis for the terms. */
function operandOf(view: View, depth: D.Dim, stride: D.Dim, indexOf: (k: Shader) => string[]): Operand {
  const whole = { ...view, shape: [...view.shape, depth], strides: [...view.strides, stride] };
  return {
    isAlongTerms: stride === 1,
    quad: (k) => returnQuad(k, fourAlong(k, whole, view.shape.length, [...indexOf(k), "term"]), view.dtype, depth),
  };
}

/** The batch axes along which `b` stays the same count as rows, so that they share its tiles. */
export function matrixProduct({ a, b, output, epilogue }: MatmulSpec, zeros?: ZeroPoints): Product {
  const { shape } = output;
  const last = shape.length - 1;
  const depth = a.shape[a.shape.length - 1];
  const batched = (view: View) => D.broadcastLayout(view, [...shape.slice(0, -2), ...view.shape.slice(-2)]);
  const [left, right] = [a, b].map(batched);
  const spread = (view: View, axis: number) => ({ ...view, shape, strides: view.strides.with(axis, 0) });
  const zeroViews = [zeros?.inputZero, zeros?.weightZero].filter((zero) => typeof zero === "object");
  const results = [output, ...zeroViews.map((zero) => D.broadcastLayout(zero, shape)), ...(epilogue?.inputs ?? [])];
  const isRow = (axis: number) => axis === last - 1 || right.strides[axis] === 0 || shape[axis] === 1;
  const outer = range(last);
  const sets = [outer.filter((axis) => !isRow(axis)), outer.filter(isRow), [last]];
  const { views, extents } = regrouped([spread(left, last), spread(right, last - 1), ...results], ...sets);
  const [batches, rows, columns] = extents.map((set) => D.product(set));
  const indexOf = (k: Shader, ...positions: string[]) => extents.flatMap((set, n) => k.unravel(positions[n], set));
  const [leftLines, rightLines, to, ...others] = views;
  const inputs = others.slice(zeroViews.length);
  const regroupedZero = (zero?: View | number) => (typeof zero === "object" ? others[zeroViews.indexOf(zero)] : zero);
  return {
    name: zeros ? "integer matmul" : "matmul",
    arithmetic: zeros ? BYTES : FLOATS,
    batches,
    rows,
    columns,
    depth,
    left: operandOf(leftLines, depth, left.strides[last], (k) => indexOf(k, "batch", "line", "0i")),
    right: operandOf(rightLines, depth, right.strides[last - 1], (k) => indexOf(k, "batch", "0i", "line")),
    finish(k) {
      const index = indexOf(k, "batch", "row", "column");
      const points = zeros && [zeros.inputZero, zeros.weightZero].map((zero) => zeroAt(k, regroupedZero(zero), index));
      const result = points ? withoutZeroPoints(k, points, [a.dtype, b.dtype], depth) : "sum";
      return k.store(to, index, k.apply(epilogue && { ...epilogue, inputs }, index, result));
    },
  };
}

export const matmul = (s: Schedule, spec: MatmulSpec): void => multiply(s, matrixProduct(spec));

export const integerMatmul = (s: Schedule, spec: IntegerMatmulSpec): void => multiply(s, matrixProduct(spec, spec));
