/** Losses of classification: -weight[target] · the target's log-probability, for each sample. */
import type * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { OpContext } from "../context.ts";
import type { Composer, Definition } from "../definition.ts";
import { castTo, workingFloat } from "../elementwise/operands.ts";

const reductionOf = (op: OpContext) => op.choice("reduction", ["mean", "sum", "none"]);

function lossShape(op: OpContext): D.Dim[] {
  if (op.rank(0) < 2) op.fail(`its scores need an axis of samples and one of classes, but have ${op.rank(0)} axes`);
  const samples = op.shaped(1, op.shape(0).toSpliced(1, 1));
  if (op.has(2)) op.shaped(2, [op.shape(0)[1]]);
  return reductionOf(op) === "none" ? samples : [];
}

const widened = (op: OpContext, graph: Composer, x: OutletId) => castTo(graph, x, workingFloat(op.dtype(0)));

/** An ignored target need not be a class, and counts as 0 even where the score in its stead is infinite. */
function lossOf(op: OpContext, graph: Composer, logs: OutletId, target: OutletId, weight?: OutletId): OutletId {
  const labels = castTo(graph, target, "int64");
  const ignored = op.has("ignore_index") ? graph.op("Equal", [labels, op.int("ignore_index")]) : undefined;
  const unlessIgnored = (x: OutletId) => (ignored ? graph.op("Where", [ignored, 0, x]) : x);
  const classes = unlessIgnored(labels);
  const picked = graph.op("GatherElements", [logs, graph.op("Unsqueeze", [classes, [1]])], { axis: 1 });
  const weights = weight
    ? graph.op("Gather", [widened(op, graph, weight), classes])
    : widened(op, graph, graph.op("Expand", [Tensor.scalar(1, "float32"), graph.op("Shape", [classes])]));
  const losses = unlessIgnored(graph.op("Mul", [graph.op("Neg", [graph.op("Squeeze", [picked, [1]])]), weights]));
  const total = (x: OutletId) => graph.op("ReduceSum", [x], { keepdims: 0 });
  const reduced = {
    none: () => losses,
    sum: () => total(losses),
    mean: () => graph.op("Div", [total(losses), total(unlessIgnored(weights))]),
  };
  return castTo(graph, reduced[reductionOf(op)](), op.dtype(0));
}

export const losses: Definition[] = [
  {
    type: "NegativeLogLikelihoodLoss",
    infer: (op) => [lossShape(op)],
    compose(op, graph, input, target, weight) {
      lossShape(op);
      return [lossOf(op, graph, widened(op, graph, input), target, weight)];
    },
  },
  {
    type: "SoftmaxCrossEntropyLoss",
    infer: (op) => [lossShape(op), op.shape(0)],
    compose(op, graph, scores, labels, weights) {
      lossShape(op);
      const logs = graph.op("LogSoftmax", [widened(op, graph, scores)], { axis: 1 });
      return [lossOf(op, graph, logs, labels, weights), castTo(graph, logs, op.dtype(0))];
    },
  },
];
