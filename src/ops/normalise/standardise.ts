/** y = (x - mean) / √(variance + ε) · scale + bias, with the statistics taken over the last axes. */

import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { dtypeOfCode, isFloat } from "../../tensor/dtype.ts";
import * as F from "../../tensor/formula.ts";
import { range } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { type AxisMap, type AxisParameter, EACH, fromBack, inputsFromBack, labelled, WHOLE } from "../axes.ts";
import type { EvalContext, OpContext } from "../context.ts";
import type { Backward, Definition, Flow, Gradients } from "../definition.ts";
import { rowsFromFirstOpset } from "../early.ts";
import { castTo, perElement, withTrailingAxes, workingFloat } from "../elementwise/operands.ts";
import { evaluateFormula } from "../formula/evaluate.ts";
import { reduce, reducedShape } from "../reduce/reductions.ts";
import { asRows } from "../reduce/rows.ts";

export interface Normalisation {
  /** The last axes, over which the statistics are taken. */
  readonly axes: readonly number[];
  readonly epsilon: number;
  /** False where the mean is taken to be 0. */
  readonly centred: boolean;
  /** How many axes of size 1 the scale and the bias need behind their own, to broadcast against the input. */
  readonly trailingAxes: number;
}

/** Of LayerNormalization, RMSNormalization or InstanceNormalization. */
export function normalisationOf(op: OpContext): Normalisation {
  const [rank, perChannel] = [op.rank(0), !op.has("axis")];
  const axes = range(rank).slice(perChannel ? 2 : op.axis(op.int("axis"), rank));
  const centred = op.applied.op.type !== "RMSNormalization";
  return { axes, epsilon: op.float("epsilon"), centred, trailingAxes: perChannel ? axes.length : 0 };
}

/** The size of axis 1. */
export const channelsOf = (op: OpContext): D.Dim =>
  op.shape(0)[1] ?? op.fail(`the input must have a batch axis and a channel axis, but has ${op.rank(0)} axes`);

/** Requires every input but the first to have this shape. */
export function checkParameters(op: OpContext, shape: readonly D.Dim[]): void {
  for (let slot = 1; slot < op.inputCount; slot++) {
    const { name } = op.applied.signature.inputs[slot];
    for (const [axis, dim] of op.shape(slot, shape.length).entries()) {
      op.equal(dim, shape[axis], (has, needs) => `${name} has ${has} values, but the input needs ${needs}`);
    }
  }
}

/** The type of the statistics. They are never computed more coarsely than it asks. */
function stashType(op: OpContext) {
  const dtype = dtypeOfCode(op.int("stash_type"));
  return dtype && isFloat(dtype) ? dtype : op.fail(`stash_type is ${op.int("stash_type")}, which is no float type`);
}

function inferOverLastAxes(op: OpContext): (readonly D.Dim[])[] {
  const shape = op.shape(0);
  for (const parameter of op.facts().slice(1)) if (parameter.shape) op.broadcastTo(parameter.shape, shape);
  const statistics = reducedShape(shape, { axes: normalisationOf(op).axes, keepDims: true });
  return [shape, statistics, statistics];
}

function standardise(op: EvalContext): (Tensor | undefined)[] {
  const { axes, epsilon, centred, trailingAxes } = normalisationOf(op);
  const [input, ...parameters] = op.tensors();
  const rows = asRows(input, axes);
  const [count, width] = rows.shape;
  const values = rows.numbers();
  const [means, factors] = [new Float64Array(count), new Float64Array(count)];
  for (let row = 0; row < count; row++) {
    const [start, end] = [row * width, (row + 1) * width];
    let [sum, squares] = [0, 0];
    for (let at = start; centred && at < end; at++) sum += values[at];
    const mean = sum / width;
    for (let at = start; at < end; at++) squares += (values[at] - mean) * (values[at] - mean);
    means[row] = mean;
    factors[row] = 1 / Math.sqrt(squares / width + epsilon);
  }
  const perRow = input.shape.map((size, axis) => (axes.includes(axis) ? 1 : size));
  const operands = [
    input,
    ...[means, factors].map((statistic) => Tensor.from(statistic, perRow)),
    ...parameters.map((tensor) => tensor.reshape([...tensor.shape, ...new Array(trailingAxes).fill(1)])),
  ];
  const [x, mean, factor, scale, bias] = operands.map(({ dtype }, index) => F.cast(F.input(index, dtype), "float64"));
  const scaled = F.mul(F.mul(F.sub(x, mean), factor), scale);
  return [
    evaluateFormula(F.cast(bias ? F.add(scaled, bias) : scaled, op.outputType()), operands, input.shape),
    op.wants(1) ? op.result(means, 1) : undefined,
    op.wants(2) ? op.result(factors, 2) : undefined,
  ];
}

/** With n = (x - mean)·r and d = dy·scale, dx = r·(d - mean(d) - n·mean(d·n)). */
function gradient(op: OpContext, g: Backward, { inputs, dy, gradientOf }: Flow): Gradients {
  const { axes, epsilon, centred, trailingAxes } = normalisationOf(op);
  const widened = (value: OutletId) => castTo(g, value, workingFloat(op.dtype(0)));
  const mean = (value: OutletId) => reduce(g, "ReduceMean", value, { axes, keepDims: true });
  const centre = (value: OutletId) => (centred ? g.op("Sub", [value, mean(value)]) : value);
  const times = (a: OutletId, b: OutletId) => g.op("Mul", [a, b]);
  const [x, seed] = [centre(widened(inputs[0])), widened(dy)];
  const r = g.op("Reciprocal", [g.op("Sqrt", [g.op("Add", [mean(times(x, x)), epsilon])])]);
  const n = times(x, r);
  const ofStatistic = (slot: number) =>
    perElement(
      g,
      widened(gradientOf(slot)),
      axes.map((axis) => op.shape(0)[axis]),
    );
  const ofInput = () => {
    const d = times(seed, withTrailingAxes(g, widened(inputs[1]), 1, trailingAxes));
    const along = op.wants(2) ? g.op("Add", [mean(times(d, n)), times(ofStatistic(2), r)]) : mean(times(d, n));
    const dx = times(r, g.op("Sub", [centre(d), times(n, along)]));
    return castTo(g, op.wants(1) ? g.op("Add", [dx, ofStatistic(1)]) : dx, op.dtype(0));
  };
  const ofParameter = (slot: number, terms: OutletId) =>
    castTo(g, g.sumTo(terms, [...op.shape(slot), ...range(trailingAxes).fill(1)]), op.dtype(slot));
  return [ofInput, () => ofParameter(1, times(seed, n)), () => ofParameter(2, seed)];
}

function lastAxesMap(op: OpContext): AxisMap {
  const [rank, { axes }] = [op.rank(0), normalisationOf(op)];
  const outputs = range(op.outputCount).map(() => fromBack(rank));
  const passage = (label: string | number) => (axes.includes(Number(label) + rank) ? WHOLE : EACH);
  return labelled(inputsFromBack(op), outputs, { passage, broadcasts: [1, 2] });
}

/** A scale or a bias that reaches beyond the normalised axes ties the others to their places too. */
function lastAxesParameters(op: OpContext): AxisParameter[] | undefined {
  const { axes } = normalisationOf(op);
  const reachesBeyond = [1, 2].some((slot) => op.has(slot) && op.rank(slot) > axes.length);
  return reachesBeyond ? undefined : [{ kind: "tail", name: "axis", axis: axes[0] }];
}

const flops = (each: number) => (op: OpContext) => D.product([each, ...op.shape(0)]);

export const standardisations: Definition[] = [
  {
    type: "LayerNormalization",
    axes: lastAxesMap,
    axisParameters: lastAxesParameters,
    sensitivity: "smooth",
    arithmetic: "approximate",
    // onnxruntime writes it at every opset, with the meaning that the standard gave it later.
    signatures: rowsFromFirstOpset("LayerNormalization"),
    dtypes: (op) => [undefined, stashType(op), stashType(op)],
    infer: inferOverLastAxes,
    evaluate: standardise,
    gradient,
    flops: flops(7),
  },
  {
    type: "RMSNormalization",
    axes: lastAxesMap,
    axisParameters: lastAxesParameters,
    sensitivity: "smooth",
    arithmetic: "approximate",
    infer(op) {
      stashType(op);
      return inferOverLastAxes(op);
    },
    evaluate: standardise,
    gradient,
    flops: flops(4),
  },
  {
    type: "InstanceNormalization",
    axes(op) {
      const axes = range(op.rank(0));
      return labelled([axes, [1], [1]], [axes], { passage: (axis) => (Number(axis) < 2 ? EACH : WHOLE) });
    },
    sensitivity: "smooth",
    arithmetic: "approximate",
    infer(op) {
      checkParameters(op, [channelsOf(op)]);
      return [op.shape(0)];
    },
    evaluate: standardise,
    gradient,
    flops: flops(7),
  },
];
