/** MatMul and Gemm. */

import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { isInteger } from "../../tensor/dtype.ts";
import { range } from "../../tensor/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { type AxisMap, fromBack, labelled } from "../axes.ts";
import type { EvalContext, Key, OpContext } from "../context.ts";
import type { Backward, Definition, Flow, Gradients } from "../definition.ts";
import { multiply } from "./multiply.ts";

/** [...batch, m, k] × [...batch, k, n]. A vector is one row on the left, and one column on the right. */
export interface ProductShape {
  readonly batch: readonly D.Dim[];
  readonly m: D.Dim;
  readonly k: D.Dim;
  readonly n: D.Dim;
  /** The result's shape, which lacks a vector's axis. */
  readonly shape: readonly D.Dim[];
}

const innerSize = (op: OpContext, columns: D.Dim, rows: D.Dim) =>
  op.equal(columns, rows, (a, b) => `the inner sizes differ: A has ${a} columns, but B has ${b} rows`);

export function productOf(op: OpContext, left: Key = 0, right: Key = 1): ProductShape {
  const a = op.shape(left);
  const b = op.shape(right);
  if (a.length === 0 || b.length === 0) op.fail("a matrix product cannot take a scalar; use Mul");
  const [m, columns] = [1, ...a].slice(-2);
  const [rows, n] = b.length > 1 ? b.slice(-2) : [b[0], 1];
  const k = innerSize(op, columns, rows);
  const batch = op.broadcast(a.slice(0, -2), b.slice(0, -2));
  return { batch, m, k, n, shape: [...batch, ...(a.length > 1 ? [m] : []), ...(b.length > 1 ? [n] : [])] };
}

/** The map of a product whose operands are inputs 0 and 1, as MatMul takes them. */
export function productAxes(op: OpContext): AxisMap {
  const { batch } = productOf(op);
  const [hasRows, hasColumns] = [op.rank(0) > 1, op.rank(1) > 1];
  const stacked = (slot: number) => fromBack(Math.max(op.rank(slot) - 2, 0));
  const left = [...stacked(0), ...(hasRows ? "mk" : "k")];
  const right = [...stacked(1), ...(hasColumns ? "kn" : "k")];
  const result = [...fromBack(batch.length), ...(hasRows ? "m" : ""), ...(hasColumns ? "n" : "")];
  return labelled([left, right], [result], { broadcasts: "all" });
}

function gemmAxes(op: OpContext): AxisMap {
  const { transA, transB } = gemmOf(op);
  const addend = op.has(2) ? "mn".slice(2 - op.rank(2)) : undefined;
  return labelled([transA ? "km" : "mk", transB ? "nk" : "kn", addend], ["mn"], { broadcasts: [2] });
}

export const productFlops = ({ batch, m, k, n }: ProductShape): D.Dim => D.product([2, ...batch, m, k, n]);

/** The row-major product of two operands as MatMul takes them. */
export function multiplyOperands(op: EvalContext, a: Tensor, b: Tensor): Float64Array | BigInt64Array {
  const batch = op.outputShape().slice(0, Math.max(a.rank, b.rank, 2) - 2);
  return multiply(a.rank > 1 ? a : a.reshape([1, a.size]), b.rank > 1 ? b : b.reshape([b.size, 1]), batch);
}

/** y = alpha * A' × B' + beta * C. C counts for nothing where beta is 0, even if it holds NaN. */
export interface Gemm extends ProductShape {
  readonly alpha: number;
  readonly beta: number;
  readonly transA: boolean;
  readonly transB: boolean;
}

export function gemmOf(op: OpContext): Gemm {
  const transA = op.flag("transA");
  const transB = op.flag("transB");
  const [m, columns] = transA ? op.shape(0, 2).toReversed() : op.shape(0, 2);
  const [rows, n] = transB ? op.shape(1, 2).toReversed() : op.shape(1, 2);
  const k = innerSize(op, columns, rows);
  const addend = op.has(2) ? op.fact(2).shape : undefined;
  if (addend) op.broadcastTo(addend, [m, n]);
  return { batch: [], m, k, n, shape: [m, n], alpha: op.float("alpha"), beta: op.float("beta"), transA, transB };
}

function evaluateGemm(op: EvalContext): Tensor {
  const { alpha, beta, transA, transB } = gemmOf(op);
  const [a, b] = [transA, transB].map((flip, slot) => (flip ? op.tensor(slot).transpose([1, 0]) : op.tensor(slot)));
  const sums = multiply(a, b, []);
  const addend = op.has(2) && beta !== 0 ? op.tensor(2).broadcastTo(op.outputShape()).data : undefined;
  if (isInteger(a.dtype) && Number.isInteger(alpha) && Number.isInteger(beta)) {
    const exact = (_: unknown, i: number) => BigInt(alpha) * BigInt(sums[i]) + BigInt(beta) * BigInt(addend?.[i] ?? 0);
    return op.result(Array.from({ length: sums.length }, exact));
  }
  const y = new Float64Array(sums.length);
  for (let i = 0; i < y.length; i++) y[i] = alpha * Number(sums[i]) + (addend ? beta * Number(addend[i]) : 0);
  return op.result(y);
}

/** dA = dY × Bᵀ and dB = Aᵀ × dY, summed over the batch axes that each was broadcast along. */
function matMulGradient(op: OpContext, g: Backward, { inputs, outputs, dy }: Flow): Gradients {
  const { batch, m, k, n } = productOf(op);
  const a = op.rank(0) > 1 ? inputs[0] : g.op("Unsqueeze", [inputs[0], [0]]);
  const b = op.rank(1) > 1 ? inputs[1] : g.op("Unsqueeze", [inputs[1], [1]]);
  const d = g.reshape(dy, [...batch, m, n]);
  const flipped = (x: OutletId) => {
    const rank = g.shape(x).length;
    return g.op("Transpose", [x], { perm: [...range(rank - 2), rank - 1, rank - 2] });
  };
  // One matrix for the whole batch gets its sum from one long product.
  const rows = (x: OutletId, width: D.Dim) => (op.rank(1) > 2 ? x : g.reshape(x, [D.product([...batch, m]), width]));
  const ofA = () => {
    const da = g.op("MatMul", [d, flipped(b)]);
    // Along a row, Σ A·dA = Σ Y·dY. In attention the latter is far shorter, and dA then need not be stored. Floats of two
    // bytes would round the two sides too differently.
    const isShorter = typeof n === "number" && !D.knownAtMost(k, n) && op.rank(1) > 1;
    const isPrecise = op.dtype(0) === "float32" || op.dtype(0) === "float64";
    if (isShorter && isPrecise) g.shareInnerProducts([a, da], [outputs[0], dy]);
    return g.sumTo(da, g.shape(a));
  };
  const ofB = () => {
    const [left, right] = [rows(a, k), rows(d, n)];
    // Where B is a Transpose, the gradient is turned back next. Its own Transpose then cancels that one.
    const db = g.isTransposed(b)
      ? flipped(g.op("MatMul", [flipped(right), left]))
      : g.op("MatMul", [flipped(left), right]);
    return g.sumTo(db, g.shape(b));
  };
  return [ofA, ofB];
}

function gemmGradient(op: OpContext, g: Backward, { inputs: [a, b], dy }: Flow): Gradients {
  const { alpha, beta, transA, transB } = gemmOf(op);
  const product = (left: OutletId, flipsLeft: boolean, right: OutletId, flipsRight: boolean) =>
    g.op("Gemm", [left, right], { alpha, transA: flipsLeft, transB: flipsRight });
  return [
    () => (transA ? product(b, transB, dy, true) : product(dy, false, b, !transB)),
    () => (transB ? product(dy, true, a, transA) : product(a, !transA, dy, false)),
    () => g.op("Mul", [g.sumTo(dy, op.shape(2)), beta]),
  ];
}

export const matrixProducts: Definition[] = [
  {
    type: "MatMul",
    axes: productAxes,
    axisParameters: (op) => (op.rank(1) === 2 ? [{ kind: "tail", axis: op.rank(0) - 1 }] : undefined),
    sensitivity: "smooth",
    weightedSum: (op) => ({ terms: productOf(op).k, weights: 1 }),
    infer: (op) => [productOf(op).shape],
    evaluate: (op) => [op.result(multiplyOperands(op, op.tensor(0), op.tensor(1)))],
    flops: (op) => productFlops(productOf(op)),
    gradient: matMulGradient,
  },
  {
    type: "Gemm",
    axes: gemmAxes,
    sensitivity: "smooth",
    weightedSum: (op) => ({ terms: gemmOf(op).k, weights: 1 }),
    infer: (op) => [gemmOf(op).shape],
    evaluate: (op) => [evaluateGemm(op)],
    flops: (op) => productFlops(gemmOf(op)),
    gradient: gemmGradient,
  },
];
