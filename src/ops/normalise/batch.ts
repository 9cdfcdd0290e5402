/** BatchNormalization, in inference and in training. */
import type * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { range } from "../../tensor/shape.ts";
import type { OpContext } from "../context.ts";
import type { Composer, Definition } from "../definition.ts";
import { castTo, withTrailingAxes, workingFloat } from "../elementwise/operands.ts";
import { reduce } from "../reduce/reductions.ts";
import { checkParameters } from "./standardise.ts";

const wantsStatistics = (op: OpContext) => op.applied.outputs.includes(true, 1);

/** Whether the statistics come from the batch, not from the inputs. */
export function isTrainingBatchNorm(op: OpContext): boolean {
  if (op.version >= 14) return op.flag("training_mode");
  return op.version >= 7 ? wantsStatistics(op) : !op.flag("is_test");
}

/** The input's axes along which the parameters vary. A vector has none: it is a batch of one channel. */
const featureAxes = (op: OpContext) => range(op.rank(0)).slice(1, op.int("spatial", 1) === 0 ? undefined : 2);

function inferShapes(op: OpContext): (readonly D.Dim[])[] {
  if (wantsStatistics(op) && !isTrainingBatchNorm(op)) op.fail("it gives running statistics only in training mode");
  const shape = op.shape(0);
  if (shape.length === 0) op.fail("the input must have a batch axis");
  const features = shape.length === 1 ? [1] : featureAxes(op).map((axis) => shape[axis]);
  checkParameters(op, features);
  return [shape, features, features, features, features];
}

function normalised(op: OpContext, graph: Composer, ...inputs: OutletId[]): OutletId[] {
  const precision = workingFloat(op.dtype(0));
  const [x, scale, bias, mean, variance] = inputs.map((input) => castTo(graph, input, precision));
  const features = featureAxes(op);
  const aligned = (y: OutletId) => withTrailingAxes(graph, y, features.length, op.rank(0) - 1 - features.length);
  const factorFor = (spread: OutletId) =>
    graph.op("Div", [scale, graph.op("Sqrt", [graph.op("Add", [spread, op.float("epsilon")])])]);
  const affine = (y: OutletId, a: OutletId, b: OutletId) =>
    castTo(graph, graph.op("Add", [graph.op("Mul", [y, aligned(a)]), aligned(b)]), op.dtype(0));
  // The mean is subtracted first. In x·factor - mean·factor, a large mean would cancel most of the digits.
  if (!isTrainingBatchNorm(op)) return [affine(graph.op("Sub", [x, aligned(mean)]), factorFor(variance), bias)];

  const axes = range(op.rank(0)).filter((axis) => !features.includes(axis));
  const average = (y: OutletId) => reduce(graph, "ReduceMean", y, { axes, keepDims: features.length === 0 });
  const batchMean = average(x);
  const centred = graph.op("Sub", [x, aligned(batchMean)]);
  const batchVariance = average(graph.op("Mul", [centred, centred]));
  const momentum = op.float("momentum");
  const running = (old: OutletId, batch: OutletId) =>
    graph.op("Add", [graph.op("Mul", [old, momentum]), graph.op("Mul", [batch, 1 - momentum])]);
  const statistics = [running(mean, batchMean), running(variance, batchVariance), batchMean, batchVariance];
  return [affine(centred, factorFor(batchVariance), bias), ...statistics.map((y) => castTo(graph, y, op.dtype(3)))];
}

export const batchNormalisation: Definition[] = [
  {
    type: "BatchNormalization",
    sensitivity: ["smooth", "smooth", "smooth", "smooth", "singular"],
    arithmetic: "affine",
    infer: inferShapes,
    compose: normalised,
    // For the saved variance, onnxruntime gives the reciprocal of the deviation.
    disputed: (op) => (op.wants(4) ? "values" : undefined),
  },
];
