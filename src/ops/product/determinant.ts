/** Det, by Gaussian elimination with partial pivoting. */

import * as D from "../../dims/index.ts";
import { sizeOf } from "../../tensor/shape.ts";
import { leadingAxes } from "../axes.ts";
import type { Definition } from "../definition.ts";
import { doubles } from "./multiply.ts";

/** Overwrites the row-major n × n matrix. */
function determinant(a: Float64Array, n: number): number {
  if (a.includes(Number.NaN)) return Number.NaN;
  let product = 1;
  for (let k = 0; k < n; k++) {
    let pivot = k;
    for (let i = k + 1; i < n; i++) if (Math.abs(a[i * n + k]) > Math.abs(a[pivot * n + k])) pivot = i;
    const row = a.slice(pivot * n, (pivot + 1) * n);
    if (row[k] === 0) return 0;
    product *= pivot === k ? row[k] : -row[k];
    a.copyWithin(pivot * n, k * n, (k + 1) * n);
    for (let i = k + 1; i < n; i++) {
      for (let j = k + 1, factor = a[i * n + k] / row[k]; j < n; j++) a[i * n + j] -= factor * row[j];
    }
  }
  return product;
}

export const determinants: Definition[] = [
  {
    type: "Det",
    axes: (op) => leadingAxes(op, op.rank(0) - 2),
    infer(op) {
      const shape = op.shape(0);
      if (shape.length < 2) op.fail(`the input must have 2 axes or more, not ${shape.length}`);
      const [rows, columns] = shape.slice(-2);
      op.equal(rows, columns, (m, n) => `the matrices must be square, not ${m} by ${n}`);
      return [shape.slice(0, -2)];
    },
    evaluate(op) {
      const [x, [n]] = [doubles(op.tensor(0)), op.tensor(0).shape.slice(-1)];
      const y = new Float64Array(sizeOf(op.outputShape()));
      return [op.result(y.map((_, i) => determinant(x.subarray(i * n * n, (i + 1) * n * n), n)))];
    },
    flops: (op) => D.floorDiv(D.product([2, ...op.shape(0), ...op.shape(0).slice(-1)]), 3),
  },
];
