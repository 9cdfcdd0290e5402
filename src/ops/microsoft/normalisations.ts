/** Layer normalisation, joined with the sums that come before it in a transformer. */

import type { OutletId } from "../../graph/ids.ts";
import { range } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { axisSize } from "../attention/heads.ts";
import { type AxisMap, batchAxes, fromBack, labelled } from "../axes.ts";
import type { OpContext } from "../context.ts";
import type { Composer, Definition } from "../definition.ts";
import { castTo, workingFloat } from "../elementwise/operands.ts";
import {
  type Attributes,
  type Composition,
  checkVectors,
  countTo,
  lastSize,
  microsoft,
  plus,
  signed,
  widened,
  written,
} from "./domain.ts";

const EPSILON: Attributes = { epsilon: ["float", Math.fround(1e-12)] };
const SIMPLIFIED: Attributes = { axis: ["int", -1], epsilon: ["float", Math.fround(1e-5)], stash_type: ["int", 1] };
const SKIP_OUTPUTS = "output:T mean:float32? inv_std_var:float32? input_skip_bias_sum:T?";

/** 1 / √(mean(x²) + ε), over the axes from `first` on. */
function inverseRoot(op: OpContext, g: Composer, x: OutletId, first: number): OutletId {
  const [wide, rank] = [castTo(g, x, workingFloat(op.dtype(0))), op.rank(0)];
  const mean = g.op("ReduceMean", [g.op("Mul", [wide, wide])], { axes: range(rank).slice(op.axis(first, rank)) });
  return castTo(g, g.op("Reciprocal", [g.op("Sqrt", [g.op("Add", [mean, op.float("epsilon")])])]), "float32");
}

function skipSum(op: OpContext, g: Composer, x: OutletId, skip: OutletId, bias?: OutletId): OutletId {
  op.broadcastTo(op.shape("skip"), op.shape(0));
  checkVectors(op, lastSize(op, 0), "gamma", "beta", "bias");
  return plus(g, g.op("Add", [x, skip]), bias);
}

const skipNormalise: Composition = (op, g, x, skip, gamma, beta, bias) => {
  const sum = skipSum(op, g, x, skip, bias);
  const count = op.wants(1) || op.wants(2) ? 3 : 1;
  const [y, mean, factor] = g.ops("LayerNormalization", [sum, gamma, beta], { epsilon: op.float("epsilon") }, count);
  return [y, mean, factor, sum];
};

const skipSimplified: Composition = (op, g, x, skip, gamma, bias) => {
  const sum = skipSum(op, g, x, skip, bias);
  const y = g.op("RMSNormalization", [sum, gamma], { epsilon: op.float("epsilon") });
  // No mean is subtracted, and onnxruntime reports that as a mean of 0.
  const rows = () => g.op("Concat", [g.op("Shape", [x], { end: -1 }), [1]], { axis: 0 });
  const mean = op.wants(1) ? g.op("Expand", [Tensor.scalar(0, "float32"), rows()]) : undefined;
  return [y, mean, op.wants(2) ? inverseRoot(op, g, sum, -1) : undefined, sum];
};

/** Counts the ones in each row of the mask, and gives 0 without a mask. */
const lengthsOf = (g: Composer, ids: OutletId, mask?: OutletId) =>
  mask
    ? g.op("ReduceSum", [castTo(g, g.op("Equal", [mask, 1]), "int32")], { axes: [1], keepdims: 0 })
    : g.op("Expand", [Tensor.scalar(0, "int32"), axisSize(g, ids, 0)]);

const embed: Composition = (op, g, ids, segmentIds, words, positions, segments, gamma, beta, mask, positionIds) => {
  const [shape, [, hidden]] = [op.shape(0, 2), op.shape("word_embedding", 2)];
  if (!segmentIds !== !segments) op.fail("segment_ids and segment_embedding must be given together");
  for (const name of ["segment_ids", "mask"]) if (op.has(name)) op.shaped(name, shape);
  for (const name of ["position_embedding", "segment_embedding"]) {
    if (op.has(name)) op.shaped(name, [op.shape(name, 2)[0], hidden]);
  }
  if (positionIds) op.broadcastTo(op.shape("position_ids", 2), shape);
  checkVectors(op, hidden, "gamma", "beta");
  const placed = g.op("Gather", [positions, positionIds ?? countTo(g, axisSize(g, ids, 1))]);
  const sum = plus(
    g,
    g.op("Add", [g.op("Gather", [words, ids]), placed]),
    segments && g.op("Gather", [segments, segmentIds]),
  );
  return [
    g.op("LayerNormalization", [sum, gamma, beta], { epsilon: op.float("epsilon") }),
    lengthsOf(g, ids, mask),
    sum,
  ];
};

/** The same with tables and weights of 8 bits. Only the rows that are looked up are dequantised. */
const embedQuantised: Composition = (op, g, ids, segmentIds, ...rest) => {
  const stored = rest.slice(0, 5);
  const [mask, ...parameters] = rest.slice(5);
  if (!segmentIds !== !stored[2]) op.fail("segment_ids and segment_embedding must be given together");
  for (const name of ["segment_ids", "mask"]) if (op.has(name)) op.shaped(name, op.shape(0, 2));
  const real = (index: number, x: OutletId) => g.op("DequantizeLinear", [x, parameters[index], parameters[index + 5]]);
  const rows = [ids, countTo(g, axisSize(g, ids, 1)), segmentIds].flatMap((at, table) =>
    at ? real(table, g.op("Gather", [stored[table], at])) : [],
  );
  const affine = [3, 4].map((index) => real(index, stored[index]));
  const y = g.op("LayerNormalization", [g.op("Sum", rows), ...affine], { epsilon: op.float("epsilon") });
  return [y, lengthsOf(g, ids, mask)];
};

function skipAxes(op: OpContext): AxisMap {
  const rows = (slot: number) => fromBack(op.rank(slot)).slice(0, -1);
  return labelled(
    [rows(0), rows(1)],
    range(op.outputCount).map(() => rows(0)),
    { broadcasts: [1] },
  );
}

const embeddedAxes = (op: OpContext) =>
  batchAxes(op, { input_ids: 0, segment_ids: 0, mask: 0, position_ids: 0 }, { broadcast: ["position_ids"] });

export const fusedNormalisations: Definition[] = [
  {
    // onnxruntime writes this one in the standard domain, though no opset has it.
    type: "SimplifiedLayerNormalization",
    ...signed("X:T scale:V", "Y:V inv_std_var:float32?", SIMPLIFIED),
    compose: (op, g, x, scale) => [
      g.op("RMSNormalization", [x, scale], written(op, SIMPLIFIED)),
      op.wants(1) ? inverseRoot(op, g, x, op.int("axis")) : undefined,
    ],
  },
  ...microsoft([
    {
      type: "SkipLayerNormalization",
      ...signed("input:T skip:T gamma:T beta:T? bias:T?", SKIP_OUTPUTS, EPSILON),
      compose: widened(skipNormalise),
    },
    {
      type: "SkipSimplifiedLayerNormalization",
      axes: skipAxes,
      ...signed("input:T skip:T gamma:T bias:T?", SKIP_OUTPUTS, EPSILON),
      compose: widened(skipSimplified),
    },
    {
      type: "EmbedLayerNormalization",
      axes: embeddedAxes,
      ...signed(
        `input_ids:int32 segment_ids:int32? word_embedding:T position_embedding:T segment_embedding:T?
         gamma:T beta:T mask:int32? position_ids:int32?`,
        "output:T mask_index:int32? embedding_sum:T?",
        { ...EPSILON, mask_index_type: "int" },
      ),
      compose: widened(embed),
    },
    {
      type: "QEmbedLayerNormalization",
      axes: embeddedAxes,
      ...signed(
        `input_ids:int32 segment_ids:int32? word_embedding_quant:Q position_embedding_quant:Q segment_embedding:Q?
         gamma_quant:Q beta_quant:Q mask:int32? word_embedding_scale:float32 position_embedding_scale:float32
         segment_embedding_scale:float32? gamma_scale:float32 beta_scale:float32 word_embedding_zero_point:Q
         position_embedding_zero_point:Q segment_embedding_zero_point:Q? gamma_zero_point:Q beta_zero_point:Q`,
        "layernorm_out:float32 mask_index_out:int32?",
        EPSILON,
      ),
      compose: embedQuantised,
    },
  ]),
];
