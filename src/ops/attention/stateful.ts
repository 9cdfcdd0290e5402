/** The layers that carry a state of fixed size from token to token, in place of a cache that grows. */

import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { range } from "../../tensor/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { EACH, labelled, SCAN } from "../axes.ts";
import { concrete, type EvalContext, type OpContext } from "../context.ts";
import type { Composer, Definition } from "../definition.ts";
import { castTo, workingFloat } from "../elementwise/operands.ts";
import { doubles } from "../product/multiply.ts";
import { type AttentionSizes, attentionSizes, axisSize, headsShape } from "./heads.ts";

/** An input that the update rule calls for has, for each token, one of two widths. */
function checkGate(op: OpContext, name: string, isUsed: boolean, tokens: D.Dim[], widths: D.Dim[]): void {
  if (op.has(name) !== isUsed)
    op.fail(`update_rule ${op.string("update_rule")} ${isUsed ? "needs" : "takes no"} ${name}`);
  if (!isUsed) return;
  const width = op.shaped(name, [...tokens, op.shape(name, 3)[2]])[2];
  const complaint = () => `${name} is ${D.format(width)} wide; it can be ${widths.map(D.format).join(" or ")}`;
  op.equal(D.product(widths.map((allowed) => D.sub(width, allowed))), 0, complaint);
}

function linearSizes(op: OpContext): AttentionSizes {
  const shapeOf = (name: string) => headsShape(op, name, name === "query" ? "q_num_heads" : "kv_num_heads", 3);
  const sizes = attentionSizes(op, ["query", "key", "value"].map(shapeOf));
  const { batch, sharedHeads, keySize, valueSize } = sizes;
  const length = op.equal(sizes.queries, sizes.keys, (a, b) => `there are ${a} queries, but ${b} keys`);
  const rule = op.choice("update_rule", ["gated_delta", "linear", "gated", "delta"]);
  checkGate(op, "decay", rule.startsWith("gated"), [batch, length], [sharedHeads, D.mul(sharedHeads, keySize)]);
  checkGate(op, "beta", rule.endsWith("delta"), [batch, length], [sharedHeads, 1]);
  if (op.has("past_state")) op.shaped("past_state", [batch, sharedHeads, keySize, valueSize]);
  return sizes;
}

/** result = stateᵀ·x, for the vector x that starts at `at`. */
function recall(state: Float64Array, x: Float64Array, at: number, result: Float64Array): void {
  result.fill(0);
  for (let i = 0, from = 0; from < state.length; i++) {
    for (let j = 0; j < result.length; j++) result[j] += state[from++] * x[at + i];
  }
}

/** For each token: S ← e^decay·S, then S ← S + k ⊗ β·(v - Sᵀk), or S + k ⊗ v without β, and the output is scale·Sᵀq. */
function recur(op: EvalContext): Tensor[] {
  const [batch, shared, keySize, valueSize] = op.outputShape(1);
  const [length, group] = [op.outputShape()[1], op.int("q_num_heads") / shared];
  const [q, k, v] = ["query", "key", "value"].map((name) => doubles(op.tensor(name)));
  const spread = (name: string, each: number) => {
    const gate = op.tensor(name);
    const heads = Math.min(gate.shape[2], shared);
    const split = gate.reshape([batch, length, heads, heads && gate.shape[2] / heads]);
    return doubles(split.broadcastTo([batch, length, shared, each]));
  };
  const kept = op.has("decay") ? spread("decay", keySize).map(Math.exp) : undefined;
  const beta = op.has("beta") ? spread("beta", 1) : undefined;
  const area = keySize * valueSize;
  const states = op.has("past_state") ? doubles(op.tensor("past_state")) : new Float64Array(batch * shared * area);
  const [output, change] = [new Float64Array(v.length * group), new Float64Array(valueSize)];
  for (let step = 0; step < batch * length * shared; step++) {
    const head = Math.floor(step / (length * shared)) * shared + (step % shared);
    const [state, key] = [states.subarray(head * area, (head + 1) * area), step * keySize];
    for (let i = 0, at = 0; kept && i < keySize; i++) for (let j = 0; j < valueSize; j++) state[at++] *= kept[key + i];
    if (beta) recall(state, k, key, change);
    for (let j = 0; j < valueSize; j++) {
      change[j] = beta ? beta[step] * (v[step * valueSize + j] - change[j]) : v[step * valueSize + j];
    }
    for (let i = 0, at = 0; i < keySize; i++) for (let j = 0; j < valueSize; j++) state[at++] += k[key + i] * change[j];
    for (let query = step * group; query < (step + 1) * group; query++) {
      recall(state, q, query * keySize, output.subarray(query * valueSize, (query + 1) * valueSize));
    }
  }
  const scale = op.float("scale") || 1 / Math.sqrt(keySize);
  return [op.result(output.map((value) => value * scale)), op.result(states, 1)];
}

const isActivated = (op: OpContext) => op.choice("activation", ["none", "silu", "swish"]) !== "none";

/** The tokens before the present one that the taps reach. Only onnxruntime's form of the op spaces the taps. */
const reachOf = (op: OpContext) => D.mul(op.size(D.sub(op.shape("weight", 3)[2], 1)), op.int("dilation", 1));

function convolvedShapes(op: OpContext): D.Dim[][] {
  const [batch, given, length] = op.shape("input", 3);
  const [channels] = op.shaped("weight", [given, 1, op.shape("weight", 3)[2]]);
  const state = [batch, channels, reachOf(op)];
  isActivated(op);
  if (op.has("bias")) op.shaped("bias", [channels]);
  return [[batch, channels, length], op.has("past_state") ? op.shaped("past_state", state) : state];
}

/**
 * CausalConvWithState on [batch, channel, token], as a sum of shifted products. Unlike a Conv, that is one elementwise
 * loop, and takes a sequence of no tokens.
 */
export function convolveCausally(op: OpContext, graph: Composer, input: OutletId, ...rest: OutletId[]): OutletId[] {
  const [weight, bias, past] = rest;
  const [width, carried] = concrete([op.shape("weight", 3)[2], reachOf(op)]);
  const dtype = workingFloat(op.dtype(0));
  const whole = past ? graph.op("Concat", [past, input], { axis: 2 }) : graph.op("Pad", [input, [carried, 0], 0, [2]]);
  const [x, w] = [whole, weight].map((operand) => castTo(graph, operand, dtype));
  const taps = graph.op("Transpose", [w], { perm: [1, 0, 2] });
  const terms = range(width).map((tap) => {
    const first = tap * op.int("dilation", 1);
    const shifted = graph.op("Slice", [x, [first], [first - carried || Number.MAX_SAFE_INTEGER], [2]]);
    return graph.op("Mul", [shifted, graph.op("Slice", [taps, [tap], [tap + 1], [2]])]);
  });
  if (bias) terms.push(graph.op("Unsqueeze", [castTo(graph, bias, dtype), [1]]));
  const sum = graph.op("Sum", terms);
  const state = graph.op("Slice", [whole, axisSize(graph, input, 2), [Number.MAX_SAFE_INTEGER], [2]]);
  return [castTo(graph, isActivated(op) ? graph.op("Swish", [sum]) : sum, op.dtype(0)), state];
}

export const statefulLayers: Definition[] = [
  {
    type: "LinearAttention",
    axes: () =>
      labelled(["bt", "bt", "bt", "b", "bt", "bt"], ["bt", "b"], { passage: (label) => (label === "t" ? SCAN : EACH) }),
    dtypes: (op) => [op.dtype("query"), op.dtype(op.has("past_state") ? "past_state" : "query")],
    infer(op) {
      const { batch, heads, sharedHeads, queries, keySize, valueSize } = linearSizes(op);
      return [
        [batch, queries, D.mul(heads, valueSize)],
        [batch, sharedHeads, keySize, valueSize],
      ];
    },
    evaluate: recur,
    flops(op) {
      const { batch, heads, sharedHeads, queries, keySize, valueSize } = linearSizes(op);
      const perShared = 2 + Number(op.has("decay")) + 2 * Number(op.has("beta"));
      return D.mul(batch, queries, keySize, valueSize, D.add(D.mul(2, heads), D.mul(perShared, sharedHeads)));
    },
  },
  {
    type: "CausalConvWithState",
    axes: () => labelled(["b", "", "", "b"], ["b", "b"]),
    infer: convolvedShapes,
    compose: convolveCausally,
  },
];
