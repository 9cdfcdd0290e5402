/** Ops that write where indices say, into a copy. Where two updates meet and nothing combines them, the later stays. */

import * as D from "../../dims/index.ts";
import { converterTo } from "../../tensor/convert.ts";
import { type DType, type Elements, isFloat, type Scalar } from "../../tensor/dtype.ts";
import { range, sizeOf } from "../../tensor/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { labelled } from "../axes.ts";
import { type EvalContext, ifDetermined, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { copyRun } from "../layout/copy.ts";
import {
  checkElementIndices,
  elementOffsets,
  indexedAxis,
  indexTuples,
  indicesAlongAxis,
  sharedElementAxes,
  tupleOffsets,
  tupleSlicesShape,
} from "./indices.ts";

const REDUCTIONS = ["none", "add", "mul", "max", "min"] as const;

type ScatterReduction = (typeof REDUCTIONS)[number];

/** How a scatter combines an update with what is there. */
export function reductionOf(op: OpContext): ScatterReduction {
  const reduction = op.choice("reduction", REDUCTIONS);
  if (op.version < 18 && (reduction === "max" || reduction === "min")) {
    op.lapse(`reduction ${reduction} exists only from opset 18`);
  }
  if (reduction !== "none" && op.fact(0).dtype === "string") op.unsupported(`strings have no ${reduction}`);
  return reduction;
}

function combiner(reduction: Exclude<ScatterReduction, "none">, dtype: DType): (a: Scalar, b: Scalar) => Scalar {
  const convert = converterTo(dtype);
  if (isFloat(dtype)) {
    const combine = {
      add: (a: number, b: number) => a + b,
      mul: (a: number, b: number) => a * b,
      max: Math.max,
      min: Math.min,
    }[reduction];
    return (a, b) => convert(combine(Number(a), Number(b)));
  }
  if (reduction === "add") return (a, b) => convert(BigInt(a) + BigInt(b));
  if (reduction === "mul") return (a, b) => convert(BigInt(a) * BigInt(b));
  return (a, b) => (a < b === (reduction === "max") ? b : a);
}

/** Input 0, with one run of the updates at each offset. */
function scattered(op: EvalContext, updates: Tensor, offsets: Int32Array, run: number): Tensor {
  const result = op.tensor(0).copy();
  const from = updates.data;
  const reduction = reductionOf(op);
  if (reduction === "none") {
    for (let i = 0; i < offsets.length; i++) copyRun(result.storage, offsets[i], from, i * run, run);
    return result;
  }
  const to: Elements = result.storage;
  const combine = combiner(reduction, result.dtype);
  for (let i = 0; i < offsets.length; i++) {
    for (let j = 0, at = offsets[i]; j < run; j++, at++) to[at] = combine(to[at], from[i * run + j]);
  }
  return result;
}

function requireShape(op: OpContext, name: string, shape: readonly D.Dim[]): void {
  const actual = op.shape(name, shape.length);
  const complaint = () => `${name} must have the shape ${D.formatShape(shape)}, not ${D.formatShape(actual)}`;
  for (const [axis, dim] of actual.entries()) op.equal(dim, shape[axis], complaint);
}

/** A scatter's output is shaped like its data, even where the other inputs are too vague to check. */
function likeData(op: OpContext, check: () => void): (readonly D.Dim[])[] {
  reductionOf(op);
  ifDetermined(check);
  return [op.shape(0)];
}

const mayMove = (op: OpContext) => (reductionOf(op) === "none" ? [0, 2] : undefined);

/** Of a scatter that adds. One that overwrites only moves elements. */
const gatheringBy =
  (type: string): Definition["gradient"] =>
  (op, g, { inputs, dy }) => {
    const axis = op.has("axis") ? op.int("axis") : undefined;
    return reductionOf(op) === "add" ? [() => dy, undefined, () => g.op(type, [dy, inputs[1]], { axis })] : undefined;
  };

const elementScatter: Omit<Definition, "type"> = {
  axes(op) {
    const shared = sharedElementAxes(op);
    return labelled([shared, shared, shared], [shared]);
  },
  indexInputs: (op) => [indicesAlongAxis(op)],
  gradient: gatheringBy("GatherElements"),
  mayMove,
  infer: (op) => likeData(op, () => requireShape(op, "updates", checkElementIndices(op))),
  evaluate: (op) => [scattered(op, op.tensor(2), elementOffsets(op), 1)],
};

const isCircular = (op: OpContext) => op.choice("mode", ["linear", "circular"]) === "circular";

function checkCacheUpdate(op: OpContext): void {
  isCircular(op);
  const cache = op.shape(0);
  const axis = indexedAxis(op);
  if (axis === 0) op.fail("axis must not be the batch axis, 0");
  const length = op.shape(1, cache.length)[axis];
  requireShape(op, "update", cache.with(axis, length));
  op.atMost(length, cache[axis], (a, b) => `an update of length ${a} does not fit a cache of ${b}`);
  if (op.has(2)) requireShape(op, "write_indices", [cache[0]]);
}

function updatedCache(op: EvalContext): Tensor {
  const { shape } = op.tensor(0);
  const update = op.tensor(1);
  const axis = indexedAxis(op);
  const wraps = isCircular(op);
  const capacity = shape[axis];
  const length = update.shape[axis];
  const run = sizeOf(shape.slice(axis + 1));
  const starts = op.ints(2, new Array(shape[0]).fill(0));
  const misfit = starts.find((start) => start < 0 || (!wraps && start + length > capacity));
  if (misfit !== undefined) op.fail(`${length} entries from index ${misfit} do not fit a cache of ${capacity}`);
  const rowsPerSample = sizeOf(shape.slice(1, axis));
  const offsets = new Int32Array(shape[0] * rowsPerSample * length).map((_, i) => {
    const row = Math.floor(i / length);
    return (row * capacity + ((starts[Math.floor(row / rowsPerSample)] + (i % length)) % capacity)) * run;
  });
  return scattered(op, update, offsets, run);
}

export const scatters: Definition[] = [
  { type: "Scatter", withdrawn: { opset: 11, successor: "ScatterElements" }, ...elementScatter },
  { type: "ScatterElements", ...elementScatter },
  {
    type: "ScatterND",
    axes(op) {
      const width = indexTuples(op, 0).sizes.length;
      const data = range(op.rank(0)).map((axis) => (axis < width ? undefined : axis));
      const updates = [...range(op.rank(1) - 1).map(() => undefined), ...data.slice(width)];
      return labelled([data, undefined, updates], [data]);
    },
    indexInputs: (op) => [indexTuples(op, 0)],
    gradient: gatheringBy("GatherND"),
    mayMove,
    infer: (op) => likeData(op, () => requireShape(op, "updates", tupleSlicesShape(op, 0))),
    evaluate(op) {
      const { offsets, run } = tupleOffsets(op, 0);
      return [scattered(op, op.tensor(2), offsets, run)];
    },
  },
  {
    type: "TensorScatter",
    axes(op) {
      const kept = range(op.rank(0)).map((axis) => (axis === indexedAxis(op) ? undefined : axis));
      return labelled([kept, kept, [0]], [kept]);
    },
    infer: (op) => likeData(op, () => checkCacheUpdate(op)),
    evaluate: (op) => [updatedCache(op)],
  },
];
