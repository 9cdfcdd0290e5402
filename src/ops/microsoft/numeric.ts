/** Distances, inverses and alignments, which have no short spelling in standard ops. */

import * as D from "../../dims/index.ts";
import { range } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { labelled, leadingAxes } from "../axes.ts";
import type { EvalContext, OpContext } from "../context.ts";
import { doubles } from "../product/multiply.ts";
import { microsoft, signed } from "./domain.ts";

const isSquared = (op: OpContext) => op.choice("metric", ["sqeuclidean", "euclidean"]) === "sqeuclidean";

/** Sums the squared differences. The shortcut |a|² - 2a·b + |b|² would lose the distances of near neighbours. */
function distances(op: EvalContext): Tensor {
  const [a, b] = op.tensors().map(doubles);
  const [rows, columns] = op.outputShape();
  const depth = op.tensor(0).shape[1];
  const y = new Float64Array(rows * columns);
  for (let i = 0; i < rows; i++) {
    for (let j = 0; j < columns; j++) {
      let sum = 0;
      for (let p = 0; p < depth; p++) {
        const difference = a[i * depth + p] - b[j * depth + p];
        sum += difference * difference;
      }
      y[i * columns + j] = sum;
    }
  }
  return op.result(isSquared(op) ? y : y.map(Math.sqrt));
}

/** Gauss-Jordan elimination with partial pivoting, of a row-major n × n matrix. A singular one gives no finite result. */
function inverse(matrix: Float64Array, n: number): number[] {
  const rows = range(n).map((i) => {
    const row = new Float64Array(2 * n);
    row.set(matrix.subarray(i * n, (i + 1) * n));
    row[n + i] = 1;
    return row;
  });
  for (let k = 0; k < n; k++) {
    let best = k;
    for (let i = k + 1; i < n; i++) if (Math.abs(rows[i][k]) > Math.abs(rows[best][k])) best = i;
    const pivot = rows[best][k];
    const scaled = rows[best].map((value) => value / pivot);
    rows[best] = rows[k];
    rows[k] = scaled;
    for (const row of rows) {
      if (row === scaled) continue;
      const factor = row[k];
      for (let j = k; j < 2 * n; j++) row[j] -= factor * scaled[j];
    }
  }
  return rows.flatMap((row) => [...row.subarray(n)]);
}

/** The cheapest path from the first cell to the last, as its rows above its columns. Whisper aligns words with it. */
function warpingPath(op: EvalContext): Tensor {
  const costs = op.tensor(0).numbers();
  const [rows, columns] = op.tensor(0).shape.slice(-2);
  // The totals have a border above and to the left. They are float32, so that near ties fall as in onnxruntime.
  const width = columns + 1;
  const totals = new Float32Array((rows + 1) * width).fill(Number.POSITIVE_INFINITY);
  totals[0] = 0;
  function cameFrom(at: number): number {
    const [diagonal, above, left] = [totals[at - width - 1], totals[at - width], totals[at - 1]];
    if (diagonal < above && diagonal < left) return at - width - 1;
    return above < diagonal && above < left ? at - width : at - 1;
  }
  for (let i = 0; i < rows; i++) {
    for (let j = 0, at = (i + 1) * width + 1; j < columns; j++, at++)
      totals[at] = costs[i * columns + j] + totals[cameFrom(at)];
  }
  const path: number[] = [];
  for (let at = totals.length - 1; at > width && at % width > 0; at = cameFrom(at)) path.push(at);
  path.reverse();
  const cells = [...path.map((at) => Math.floor(at / width) - 1), ...path.map((at) => (at % width) - 1)];
  return Tensor.from(cells, [2, path.length], "int32");
}

export const numericOps = microsoft([
  {
    type: "CDist",
    axes: () => labelled(["ak", "bk"], ["ab"]),
    ...signed("A:T B:T", "C:T", { metric: ["string", "sqeuclidean"] }),
    infer(op) {
      isSquared(op);
      const [a, b] = [0, 1].map((slot) => op.shape(slot, 2));
      op.equal(a[1], b[1], (left, right) => `the points of A have ${left} coordinates, and those of B ${right}`);
      return [[a[0], b[0]]];
    },
    evaluate: (op) => [distances(op)],
    flops: (op) => D.product([3, ...op.shape(0, 2), op.shape(1, 2)[0]]),
  },
  {
    type: "Inverse",
    axes: (op) => leadingAxes(op, op.rank(0) - 2),
    ...signed("X:T", "Y:T"),
    infer(op) {
      const shape = op.shape(0);
      if (shape.length < 2) op.fail(`the input must have 2 axes or more, not ${shape.length}`);
      const [rows, columns] = shape.slice(-2);
      op.equal(rows, columns, (m, n) => `the matrices must be square, not ${m} by ${n}`);
      return [shape];
    },
    evaluate(op) {
      const x = doubles(op.tensor(0));
      const [n] = op.outputShape().slice(-1);
      for (let at = 0; at < x.length; at += n * n) x.set(inverse(x.subarray(at, at + n * n), n), at);
      return [op.result(x)];
    },
    flops: (op) => D.product([2, ...op.shape(0), ...op.shape(0).slice(-1)]),
  },
  {
    type: "DynamicTimeWarping",
    ...signed("input:float32", "output:int32"),
    infer(op) {
      if (op.rank(0) !== 2) op.shaped(0, op.shape(0, 3).with(0, 1));
      return [[2, D.fresh("data")]];
    },
    evaluate: (op) => [warpingPath(op)],
    flops: (op) => D.product(op.shape(0)),
  },
]);
