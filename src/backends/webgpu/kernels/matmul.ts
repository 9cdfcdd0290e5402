/** Products of matrices, of floats and of bytes. */
import * as D from "../../../dims/index.ts";
import { isKnownAtLoad, type View } from "../../../plan/buffers.ts";
import type { IntegerMatmulSpec, MatmulSpec, ZeroPoints } from "../../../plan/kernel-calls.ts";
import { range } from "../../../tensor/shape.ts";
import { regrouped } from "../loops/axes.ts";
import { multiply } from "../products/multiply.ts";
import { FLOATS, type Operand, type Product } from "../products/product.ts";
import { BYTES, fourAlong, returnQuad, withoutZeroPoints, zeroAt } from "../products/quads.ts";
import type { Schedule } from "../schedule.ts";
import { pagesOf } from "../target.ts";
import { isMultiple, type Shader } from "../wgsl/shader.ts";
import { laidOut } from "./weights.ts";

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

/** Constant weights are transposed at load, so that one access reads a quad, and a team reads one stretch of memory. */
function withColumnsContiguous<Spec extends MatmulSpec>(s: Schedule, spec: Spec): Spec {
  const { b } = spec;
  const last = b.shape.length - 1;
  const distinct = { ...b, shape: b.shape.map((extent, axis) => (b.strides[axis] === 0 ? 1 : extent)) };
  const gains = b.strides[last - 1] !== 1 && isMultiple(distinct.shape[last - 1], 4);
  // Copying a weight that has several pages could take more bindings than there are.
  if (!gains || !isKnownAtLoad(distinct) || pagesOf(b.buffer, s.target) > 1) return spec;
  return { ...spec, b: D.broadcastLayout(laidOut(s, distinct, [...range(last - 1), last, last - 1]), b.shape) };
}

export const matmul = (s: Schedule, spec: MatmulSpec): void =>
  multiply(s, matrixProduct(withColumnsContiguous(s, spec)));

export const integerMatmul = (s: Schedule, spec: IntegerMatmulSpec): void =>
  multiply(s, matrixProduct(withColumnsContiguous(s, spec), spec));
