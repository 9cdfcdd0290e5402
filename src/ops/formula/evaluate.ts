/** The reference evaluation of formulas. Floats are computed as doubles, and rounded once, into the result's type. */
import { converterTo } from "../../tensor/convert.ts";
import {
  type DType,
  type Elements,
  isBigInt,
  isFloat,
  isNarrow,
  type NumberStorage,
  type Scalar,
} from "../../tensor/dtype.ts";
import { type Formula, partsOf } from "../../tensor/formula.ts";
import type { Shape } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { type FormulaOperation, stepOf } from "./primitives.ts";

/** Elements computed at a time, so that the parts of a formula take little memory. */
const CHUNK = 4096;

/** One chunk of a part's values. */
type Column = Float64Array | Scalar[];

type Fill = (start: number, count: number) => void;

type Columns = [to: Float64Array, a: Float64Array, b: Float64Array, c: Float64Array];

type Loop = (count: number, ...columns: Columns) => void;

/** The commonest primitives on floats. A loop that many share cannot inline its step, and boxes every number. */
const FLOAT_LOOPS: Partial<Record<Formula["op"], Loop>> = {
  add(n, to, a, b) {
    for (let i = 0; i < n; i++) to[i] = a[i] + b[i];
  },
  sub(n, to, a, b) {
    for (let i = 0; i < n; i++) to[i] = a[i] - b[i];
  },
  mul(n, to, a, b) {
    for (let i = 0; i < n; i++) to[i] = a[i] * b[i];
  },
  div(n, to, a, b) {
    for (let i = 0; i < n; i++) to[i] = a[i] / b[i];
  },
  min(n, to, a, b) {
    for (let i = 0; i < n; i++) to[i] = Math.min(a[i], b[i]);
  },
  max(n, to, a, b) {
    for (let i = 0; i < n; i++) to[i] = Math.max(a[i], b[i]);
  },
  lt(n, to, a, b) {
    for (let i = 0; i < n; i++) to[i] = Number(a[i] < b[i]);
  },
  select(n, to, a, b, c) {
    for (let i = 0; i < n; i++) to[i] = a[i] ? b[i] : c[i];
  },
  exp(n, to, a) {
    for (let i = 0; i < n; i++) to[i] = Math.exp(a[i]);
  },
  tanh(n, to, a) {
    for (let i = 0; i < n; i++) to[i] = Math.tanh(a[i]);
  },
  neg(n, to, a) {
    for (let i = 0; i < n; i++) to[i] = -a[i];
  },
};

function columnOf(dtype: DType, width: number, value?: Scalar): Column {
  if (dtype === "string" || isBigInt(dtype)) return new Array<Scalar>(width).fill(value ?? 0);
  return new Float64Array(width).fill(Number(value));
}

function operationFill(part: FormulaOperation, column: Column, [a, b = a, c = a]: Column[]): Fill {
  const loop = isFloat(part.args[part.args.length - 1].dtype) ? FLOAT_LOOPS[part.op] : undefined;
  if (loop) {
    const [result, x, y, z] = [column, a, b, c] as Columns;
    return (_, count) => loop(count, result, x, y, z);
  }
  const step = stepOf(part);
  const to = column as Elements;
  return (_, count) => {
    for (let i = 0; i < count; i++) to[i] = step(a[i], b[i], c[i]);
  };
}

function inputFill(input: Tensor, column: Column): Fill {
  const { data } = input;
  if (column instanceof Float64Array) {
    return (start, count) => column.set((data as NumberStorage).subarray(start, start + count));
  }
  return (start, count) => {
    for (let i = 0; i < count; i++) column[i] = data[start + i];
  };
}

/** Stores a column. Typed storage rounds by itself, except where it is wider than its type. */
function outputFill(output: Tensor, column: Column): Fill {
  const { data, dtype } = output;
  if (column instanceof Float64Array && !isNarrow(dtype)) {
    return (start, count) => (data as NumberStorage).set(column.subarray(0, count), start);
  }
  const convert = converterTo(dtype);
  const to = data as Elements;
  return (start, count) => {
    for (let i = 0; i < count; i++) to[start + i] = convert(column[i]);
  };
}

export function evaluateFormula(formula: Formula, inputs: readonly Tensor[], shape: Shape): Tensor {
  const output = Tensor.zeros(shape, formula.dtype);
  const width = Math.min(output.size, CHUNK);
  const columns = new Map<Formula, Column>();
  const columnFor = (part: Formula) => columns.get(part) as Column;
  const fills: Fill[] = [];
  for (const part of partsOf(formula)) {
    const input = part.op === "input" ? inputs[part.index] : undefined;
    const column = columnOf(part.dtype, width, part.op === "constant" ? part.value : input?.get());
    columns.set(part, column);
    if (input && input.size > 1) fills.push(inputFill(input.broadcastTo(shape), column));
    if ("args" in part) fills.push(operationFill(part, column, part.args.map(columnFor)));
  }
  fills.push(outputFill(output, columnFor(formula)));
  for (let start = 0; start < output.size; start += CHUNK) {
    for (const fill of fills) fill(start, Math.min(CHUNK, output.size - start));
  }
  return output;
}

/**
 * Prepares a formula on floats to be computed many times, from vectors of one length whose contents change in between.
 * Each call of the result overwrites the vector that the last one gave.
 */
export function bindFormula(formula: Formula, inputs: readonly Float64Array[]): () => Float64Array {
  const width = inputs[0].length;
  const columns = new Map<Formula, Column>();
  const columnFor = (part: Formula) => columns.get(part) as Column;
  const fills: Fill[] = [];
  for (const part of partsOf(formula)) {
    const column =
      part.op === "input" ? inputs[part.index] : columnOf(part.dtype, width, part.op === "constant" ? part.value : 0);
    columns.set(part, column);
    if ("args" in part) fills.push(operationFill(part, column, part.args.map(columnFor)));
  }
  const result = columnFor(formula) as Float64Array;
  return () => {
    for (const fill of fills) fill(0, width);
    return result;
  };
}
