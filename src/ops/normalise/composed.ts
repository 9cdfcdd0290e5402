/** Normalisations that are a few steps of other ops. */

import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { range } from "../../tensor/shape.ts";
import { wholeAlong } from "../axes.ts";
import { concrete, type OpContext } from "../context.ts";
import type { Composer, Definition } from "../definition.ts";
import { whenConstant } from "../disputes.ts";
import { castTo, workingFloat } from "../elementwise/operands.ts";
import { reduce } from "../reduce/reductions.ts";
import { type SignatureRow, standardRows } from "../signature.ts";
import { channelsOf, checkParameters } from "./standardise.ts";

export function positive(op: OpContext, attribute: string): number {
  const value = op.int(attribute);
  return value > 0 ? value : op.fail(`${attribute} is ${value}, but must be at least 1`);
}

function groupedShape(op: OpContext): readonly D.Dim[] {
  const channels = channelsOf(op);
  const groups = positive(op, "num_groups");
  op.equal(D.mod(channels, groups), 0, () => `${D.format(channels)} channels do not divide into ${groups} groups`);
  checkParameters(op, [op.version < 21 ? groups : channels]);
  return op.shape(0);
}

/** Splits the channels into [group, member], and normalises from the members on. Opset 18 has a scale for each group. */
function byGroup(op: OpContext, graph: Composer, x: OutletId, ...parameters: OutletId[]): OutletId[] {
  const [channels] = concrete([channelsOf(op)]);
  const groups = op.int("num_groups");
  const inner = op.shape(0).slice(2);
  const regroup = (y: OutletId, split: number[]) => graph.op("Reshape", [y, [0, ...split, ...inner.map(() => 0)]]);
  const shape = [groups, op.version < 21 ? 1 : channels / groups, ...inner.map(() => 1)];
  const aligned = parameters.map((parameter) => graph.op("Reshape", [parameter, shape], { allowzero: 1 }));
  const grouped = regroup(graph.op("Unsqueeze", [x, [1]]), [groups, channels / groups]);
  const settings = { axis: 2, epsilon: op.float("epsilon"), stash_type: op.int("stash_type", 1) };
  const result = graph.op("LayerNormalization", [grouped, ...aligned], settings);
  return [graph.op("Squeeze", [regroup(result, [1, channels]), [1]])];
}

type ComposeNormalisation = (op: OpContext, graph: Composer, x: OutletId) => OutletId;

/** An op of one input, whose type and shape it keeps. */
const inWorkingFloat = (type: string, steps: ComposeNormalisation): Definition => ({
  type,
  compose: (op, graph, x) => [
    castTo(graph, steps(op, graph, castTo(graph, x, workingFloat(op.dtype(0)))), op.dtype(0)),
  ],
});

/** Before opset 9 the operator was experimental, and had other attributes. */
const MEAN_VARIANCE_ROWS: readonly SignatureRow[] = [
  [1, "X:T", "Y:T", { across_channels: ["int", 0], normalize_variance: ["int", 1] }, { T: "float16 float32 float64" }],
  ...(standardRows("MeanVarianceNormalization") ?? []),
];

function statisticsAxes(op: OpContext): number[] {
  const rank = op.rank(0);
  if (!op.has("axes")) return range(rank).filter((axis) => axis !== 1 || op.flag("across_channels"));
  const given = op.ints("axes");
  if (given.length === 0) return range(rank);
  // The default axes suit only images. onnxruntime keeps those that the input has.
  const listed = [...new Set(given.filter((axis) => axis < rank).map((axis) => op.axis(axis, rank)))];
  if (listed.length === 0) return op.axes(given, rank);
  if (listed.length < given.length) op.lapse(`[${given.join(", ")}] are not distinct axes of an input with ${rank}`);
  return listed;
}

const meanVariance: ComposeNormalisation = (op, graph, x) => {
  const over = { axes: statisticsAxes(op), keepDims: true };
  const centred = graph.op("Sub", [x, reduce(graph, "ReduceMean", x, over)]);
  if (op.int("normalize_variance", 1) === 0) return centred;
  const deviation = graph.op("Sqrt", [reduce(graph, "ReduceMean", graph.op("Mul", [centred, centred]), over)]);
  return graph.op("Div", [centred, graph.op("Add", [deviation, 1e-9])]);
};

/** A norm of 0 gives 0, as dividing by infinity does. */
const unitNorm: ComposeNormalisation = (op, graph, x) => {
  const p = op.int("p");
  if (p !== 1 && p !== 2) op.fail(`p is ${p}; it can be 1, 2`);
  const norm = reduce(graph, `ReduceL${p}`, x, { axes: [op.axis(op.int("axis"), op.rank(0))], keepDims: true });
  return graph.op("Div", [x, graph.op("Where", [graph.op("Equal", [norm, 0]), Number.POSITIVE_INFINITY, norm])]);
};

/** x / (bias + α · the mean of x² over a window of channels)^β */
const localResponse: ComposeNormalisation = (op, graph, x) => {
  const [size, channels] = concrete([op.int("size"), channelsOf(op)]);
  // No channel lies further from another than this, so a wider window adds only zeros.
  const [before, after] = [Math.floor, Math.ceil].map((round) => Math.min(round((size - 1) / 2), channels));
  const padded = graph.op("Pad", [graph.op("Mul", [x, x])], { pads: [before, after], axes: [1] });
  const windows = range(before + after + 1).map((start) =>
    graph.op("Slice", [padded, [start], [start + channels], [1]]),
  );
  const base = graph.op("Add", [
    graph.op("Mul", [graph.op("Sum", windows), op.float("alpha") / size]),
    op.float("bias"),
  ]);
  return graph.op("Div", [x, graph.op("Pow", [base, op.float("beta")])]);
};

function localResponseShape(op: OpContext): readonly D.Dim[] {
  positive(op, "size");
  channelsOf(op);
  return op.shape(0);
}

export const composedNormalisations: Definition[] = [
  {
    type: "GroupNormalization",
    axes: (op) => wholeAlong(op, range(op.rank(0)).slice(1)),
    infer: (op) => [groupedShape(op)],
    compose: byGroup,
  },
  {
    ...inWorkingFloat("MeanVarianceNormalization", meanVariance),
    signatures: MEAN_VARIANCE_ROWS,
    // onnxruntime leaves out the epsilon, and so gives NaN where all values are equal.
    disputed: whenConstant,
  },
  {
    ...inWorkingFloat("LpNormalization", unitNorm),
    axisParameters: (op) => [{ kind: "axis", name: "axis", axis: op.axis(op.int("axis"), op.rank(0)) }],
  },
  { ...inWorkingFloat("LRN", localResponse), infer: (op) => [localResponseShape(op)] },
];
