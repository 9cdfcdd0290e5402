/**
 * Hyper-connections, which give a transformer several residual streams in place of one. The streams are
 * [..., stream, feature], or [..., stream · feature] where `num_branches` counts them.
 */
import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { range } from "../../tensor/shape.ts";
import { shapeOf } from "../attention/heads.ts";
import { concrete, type OpContext } from "../context.ts";
import type { Composer } from "../definition.ts";
import { castTo } from "../elementwise/operands.ts";
import { type Attributes, type Composition, checkCount, lastSize, microsoft, signed, widened } from "./domain.ts";

/** Keeps the first `kept` axes, and gives the others this shape. */
const withLastAxes = (g: Composer, x: OutletId, kept: number, shape: readonly number[]) =>
  g.op("Reshape", [x, [...range(kept).fill(0), ...shape]]);

/** Input 0 as [..., stream, feature]. */
function streamsApart(op: OpContext, g: Composer, x: OutletId): OutletId {
  const count = op.int("num_branches");
  if (count === 0) return op.rank(0) >= 2 ? x : op.fail("the streams must have 2 axes or more");
  const [width] = concrete([lastSize(op, 0)]);
  if (count < 0 || width % count !== 0) op.fail(`${width} features do not divide into ${count} streams`);
  return withLastAxes(g, x, op.rank(0) - 1, [count, width / count]);
}

/** The inverse of `streamsApart`. */
const streamsAsGiven = (op: OpContext, g: Composer, y: OutletId) =>
  op.int("num_branches") === 0 ? y : withLastAxes(g, y, op.rank(0) - 1, concrete([lastSize(op, 0)]));

/** A gate as it broadcasts to the streams. It has one value, or for each token one per stream or one per feature. */
function fittedGate(op: OpContext, g: Composer, given: OutletId, streams: OutletId): OutletId {
  const gate = castTo(g, given, "float32");
  const shape = shapeOf(g, streams);
  if (shapeOf(g, gate).length === 0) return gate;
  const [count] = concrete(shape.slice(-2));
  const [perToken] = concrete([D.product(shapeOf(g, gate).slice(shape.length - 2))]);
  if (perToken % count !== 0) op.fail(`a gate has ${perToken} values for each token, but there are ${count} streams`);
  const fitted = withLastAxes(g, gate, shape.length - 2, [count, perToken / count]);
  op.broadcastTo(shapeOf(g, fitted), shape);
  return fitted;
}

/** The scale has a value for each feature, which the streams share, or one for each feature of each stream. */
const normalise: Composition = (op, g, x, scale) => {
  const streams = streamsApart(op, g, x);
  const shape = shapeOf(g, streams);
  const meanSquare = g.op("ReduceMean", [g.op("Mul", [streams, streams]), [-1]]);
  const y = g.op("Div", [streams, g.op("Sqrt", [g.op("Add", [meanSquare, op.float("epsilon")])])]);
  if (!scale) return [streamsAsGiven(op, g, y)];
  const factors = g.op("Reshape", [castTo(g, scale, "float32"), [-1, ...concrete(shape.slice(-1))]]);
  op.broadcastTo(shapeOf(g, factors), shape);
  return [streamsAsGiven(op, g, g.op("Mul", [y, factors]))];
};

/** The sum of the gated streams, which a block takes as its input. */
const preMix: Composition = (op, g, x, gate) => {
  const streams = streamsApart(op, g, x);
  const gated = g.op("Mul", [streams, fittedGate(op, g, gate, streams)]);
  return [g.op("Mul", [g.op("ReduceSum", [gated, [-2]], { keepdims: 0 }), op.float("reduction_scale")])];
};

/** y[k] = Σ mix[c, k] · streams[c] + gate[k] · block */
const postMix: Composition = (op, g, x, block, gate, mix) => {
  const streams = streamsApart(op, g, x);
  const shape = shapeOf(g, streams);
  op.shaped("block_output", shape.toSpliced(-2, 1));
  const injected = g.op("Mul", [g.op("Unsqueeze", [block, [-2]]), fittedGate(op, g, gate, streams)]);
  if (!mix) return [streamsAsGiven(op, g, g.op("Add", [streams, injected]))];
  const rank = op.shaped("stream_mix", shape.with(-1, shape[shape.length - 2])).length;
  const turned = g.op("Transpose", [castTo(g, mix, "float32")], { perm: [...range(rank - 2), rank - 1, rank - 2] });
  return [streamsAsGiven(op, g, g.op("Add", [g.op("MatMul", [turned, streams]), injected]))];
};

const scaledSilu: Composition = (op, g, x, scale) => {
  checkCount(op, "scale", 1);
  const factor = scale ? g.op("Reshape", [castTo(g, scale, "float32"), []]) : op.float("alpha");
  return [g.op("Swish", [g.op("Mul", [x, factor])])];
};

const BRANCHES: Attributes = { num_branches: ["int", 0] };
const TYPES = { T: "float16 bfloat16 float32" };

export const streamOps = microsoft([
  {
    type: "BranchwiseRMSNorm",
    ...signed("X:T scale:V?", "Y:T", { ...BRANCHES, epsilon: ["float", Math.fround(1e-5)] }, TYPES),
    compose: widened(normalise),
  },
  {
    type: "HyperConnectionPreMix",
    ...signed("streams:T pre_mix:V", "output:T", { ...BRANCHES, reduction_scale: ["float", 1] }, TYPES),
    compose: widened(preMix),
  },
  {
    type: "HyperConnectionPostMix",
    ...signed("streams:T block_output:T post_mix:V stream_mix:V?", "output:T", BRANCHES, TYPES),
    compose: widened(postMix),
  },
  {
    type: "ScaledSiLU",
    ...signed("X:T scale:V?", "Y:T", { alpha: ["float", 1] }, TYPES),
    compose: widened(scaledSilu),
  },
]);
