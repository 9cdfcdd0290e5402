/** The layers of hybrid language models that carry a state of fixed size, and the gates around them. */

import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { range } from "../../tensor/shape.ts";
import { shapeOf } from "../attention/heads.ts";
import { convolveCausally } from "../attention/stateful.ts";
import { batchAxes } from "../axes.ts";
import { concrete, type OpContext } from "../context.ts";
import type { Composer } from "../definition.ts";
import { positive } from "../normalise/composed.ts";
import { type Composition, checkVectors, lastSize, microsoft, oneOf, refuse, signed, widened } from "./domain.ts";

const SWAP_LAST = { perm: [0, 2, 1] };

/** With `channels_last`, the input and the state are [batch, token, …], where the channels may take several axes. */
const causalConv: Composition = (op, g, input, weight, bias, past) => {
  refuse(op, "state_window");
  oneOf(op, "ndim", [1]);
  positive(op, "dilation");
  const [channels, , width] = concrete(op.shaped("weight", op.shape("weight", 3).with(1, 1)));
  const reach = (width - 1) * op.int("dilation");
  checkVectors(op, channels, "bias");
  const isLast = oneOf(op, "channels_last", [0, 1]) === 1;
  const shape = isLast ? op.shape(0) : op.shape(0, 3);
  if (shape.length < 3) op.fail(`the input must have 3 axes or more, not ${shape.length}`);
  const given = isLast ? D.product(shape.slice(2)) : shape[1];
  op.equal(given, channels, (has, needs) => `the input has ${has} channels, but the weight has ${needs}`);
  if (past) op.shaped("past_state", shape.with(isLast ? 1 : 2, reach));
  if (!isLast) return convolveCausally(op, g, input, weight, bias, past);
  const channelsFirst = (x: OutletId) => g.op("Transpose", [g.op("Reshape", [x, [0, 0, channels]])], SWAP_LAST);
  return convolveCausally(op, g, channelsFirst(input), weight, bias, past && channelsFirst(past)).map((y) =>
    g.op("Reshape", [g.op("Transpose", [y], SWAP_LAST), [0, 0, ...concrete(shape.slice(2))]]),
  );
};

/** Packed heads of this size, with each repeated in a run so that there are `count`. */
function repeatedTo(op: OpContext, g: Composer, x: OutletId, size: number, count: number): OutletId {
  const [width] = concrete(shapeOf(g, x).slice(-1));
  const heads = width / size;
  if (!Number.isInteger(heads) || count % heads !== 0)
    op.fail(`${width} features do not make heads that ${count} share`);
  if (heads === count) return x;
  const apart = g.op("Reshape", [x, [0, 0, heads, 1, size]]);
  return g.op("Reshape", [g.op("Expand", [apart, [count / heads, 1]]), [0, 0, count * size]]);
}

/** Unlike the standard op, this may have fewer heads of queries, or of keys, than of values and states. */
const linearAttention: Composition = (op, g, query, key, value, ...rest) => {
  refuse(op, "state_window");
  const queryHeads = positive(op, "q_num_heads");
  const stateHeads = positive(op, "kv_num_heads");
  const [width] = concrete([op.shape("query", 3)[2]]);
  if (width === 0 || width % queryHeads !== 0) op.fail(`${width} features do not divide into ${queryHeads} heads`);
  const size = width / queryHeads;
  const outputHeads = Math.max(queryHeads, stateHeads);
  const rule = op.choice("update_rule", ["gated_delta", "linear", "gated", "delta"]);
  const [past, decay, beta] = rest;
  const operands = [
    repeatedTo(op, g, query, size, outputHeads),
    repeatedTo(op, g, key, size, stateHeads),
    value,
    past,
    // onnxruntime passes over a gate that the rule does not use.
    rule.startsWith("gated") ? decay : undefined,
    rule.endsWith("delta") ? beta : undefined,
  ];
  const settings = { q_num_heads: outputHeads, kv_num_heads: stateHeads, update_rule: rule, scale: op.float("scale") };
  return g.ops("LinearAttention", operands, settings, 2);
};

/** decay_scale · softplus(a + dt_bias), and sigmoid(b). */
const linearGates: Composition = (op, g, a, bias, scale, b) => {
  checkVectors(op, lastSize(op, 0), "dt_bias", "decay_scale");
  if (b) op.shaped("b", op.shape(0));
  return [g.op("Mul", [g.op("Softplus", [g.op("Add", [a, bias])]), scale]), b && g.op("Sigmoid", [b])];
};

/** Normalises each run of as many features as `scale` has, and multiplies by the activated gate. */
const gatedNormalise: Composition = (op, g, x, scale, gate) => {
  const [size, width] = concrete([op.shape("scale", 1)[0], lastSize(op, 0)]);
  if (size === 0 || width % size !== 0) op.fail(`${width} features do not divide into runs of ${size}`);
  op.shaped("gate", op.shape(0));
  const kept = range(op.rank(0) - 1).fill(0);
  const runs = g.op("Reshape", [x, [...kept, width / size, size]]);
  const normalised = g.op("RMSNormalization", [runs, scale], { epsilon: op.float("epsilon") });
  const activation = op.choice("activation", ["silu", "swish", "sigmoid"]) === "sigmoid" ? "Sigmoid" : "Swish";
  return [g.op("Mul", [g.op("Reshape", [normalised, [...kept, width]]), g.op(activation, [gate])])];
};

const gatedAdd: Composition = (op, g, x, y, gate) => {
  op.shaped("Y", op.shape(0));
  op.shaped("gate", [...op.shape(0).slice(0, -1), 1]);
  return [g.op("Add", [x, g.op("Mul", [y, gate])])];
};

const TYPES = { T: "float16 bfloat16 float32", S: "float16 bfloat16 float32" };

export const hybridLayers = microsoft([
  {
    type: "CausalConvWithState",
    axes: (op) => batchAxes(op, { input: 0, past_state: 0 }),
    ...signed(
      "input:T weight:T bias:T? past_state:T?",
      "output:T present_state:T?",
      {
        activation: ["string", "none"],
        ndim: ["int", 1],
        dilation: ["int", 1],
        channels_last: ["int", 0],
        state_window: ["int", 0],
      },
      TYPES,
    ),
    compose: causalConv,
  },
  {
    type: "LinearAttention",
    // chunk_size is a hint for tuning, which does not change the result.
    ...signed(
      "query:T key:T value:T past_state:S? decay:T? beta:T?",
      "output:T present_state:S?",
      {
        q_num_heads: "int!",
        kv_num_heads: "int!",
        update_rule: ["string", "gated_delta"],
        scale: ["float", 0],
        chunk_size: ["int", 64],
        state_window: ["int", 0],
      },
      TYPES,
    ),
    compose: linearAttention,
  },
  {
    type: "LinearAttentionGate",
    ...signed("a:T dt_bias:float32 decay_scale:float32 b:T?", "decay:T beta:T?", {}, TYPES),
    compose: widened(linearGates),
  },
  {
    type: "GatedRMSNorm",
    ...signed(
      "X:T scale:T gate:T",
      "Y:T",
      { epsilon: ["float", Math.fround(1e-5)], activation: ["string", "silu"] },
      TYPES,
    ),
    compose: widened(gatedNormalise),
  },
  { type: "GatedAdd", ...signed("X:T Y:T gate:T", "output:T", {}, TYPES), compose: gatedAdd },
]);
