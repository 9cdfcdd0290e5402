/**
 * MoE and QMoE: a mixture of experts. A router picks k experts for each token, each expert is a network of two layers,
 * and the result is their weighted sum. An expert runs only on its own tokens, and quantised weights stay packed.
 */

import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { range } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { batchAxes } from "../axes.ts";
import { concrete, type OpContext } from "../context.ts";
import type { Composer, Definition } from "../definition.ts";
import { castTo } from "../elementwise/operands.ts";
import { positive } from "../normalise/composed.ts";
import { blockSizeOf, unpack } from "./blocks.ts";
import { type Attributes, checkCount, lastSize, microsoft, oneOf, plus, refuse, signed } from "./domain.ts";

/** One of the experts' layers. fc1 and fc3 read the token, and fc2 reads their activation. */
interface ExpertLayer {
  readonly name: string;
  readonly experts: number;
  readonly inputs: number;
  readonly outputs: number;
}

/** How an op keeps the weights of a layer. */
interface ExpertStorage {
  /** The weights in each element of the layer's tensor. */
  perElement(op: OpContext, name: string): number;
  check(op: OpContext, layer: ExpertLayer): void;
  /** x × Wᵀ for one expert, given that expert's part of an input by its name. */
  multiply(op: OpContext, g: Composer, layer: ExpertLayer, x: OutletId, partOf: (input: string) => OutletId): OutletId;
  /** Whether the weights of the chosen experts are scaled to a sum of 1. */
  normalises(op: OpContext): boolean;
}

const activationOf = (op: OpContext) => op.choice("activation_type", ["relu", "gelu", "silu", "swiglu", "identity"]);

/** SwiGLU takes a gate and a linear part: from fc1 and fc3 (0), or from fc1 alone, interleaved (1) or in halves (2). */
const fusionOf = (op: OpContext) => (activationOf(op) === "swiglu" ? oneOf(op, "swiglu_fusion", [0, 1, 2]) : 0);

/** The sizes follow from the counts of weights, as older files of MoE give the last two axes in the other order. */
function layersOf(op: OpContext, storage: ExpertStorage): ExpertLayer[] {
  refuse(op, "use_sparse_mixer");
  const fusion = fusionOf(op);
  const hasThird = op.has("fc3_experts_weights");
  if (activationOf(op) === "swiglu" && (fusion === 0) !== hasThird) {
    op.unsupported("swiglu needs either a swiglu_fusion or fc3_experts_weights");
  }
  const [hidden] = concrete([lastSize(op, 0)]);
  const [experts, rows, columns] = concrete(op.shape("fc2_experts_weights", 3));
  const inner = (rows * columns * storage.perElement(op, "fc2")) / hidden;
  if (!Number.isInteger(inner) || inner < 1) op.fail(`fc2_experts_weights does not fit tokens of ${hidden} features`);
  if (positive(op, "k") > experts) op.fail(`k is ${op.int("k")}, but there are ${experts} experts`);
  const routes = [D.product(op.shape(0).slice(0, -1)), experts];
  for (const name of ["router_probs", "router_weights"]) if (op.has(name)) op.shaped(name, routes);
  const layers = [
    { name: "fc1", experts, inputs: hidden, outputs: fusion === 0 ? inner : 2 * inner },
    { name: "fc2", experts, inputs: inner, outputs: hidden },
    ...(hasThird ? [{ name: "fc3", experts, inputs: hidden, outputs: inner }] : []),
  ];
  for (const layer of layers) {
    const { name, inputs, outputs } = layer;
    storage.check(op, layer);
    op.equal(op.shape(`${name}_experts_weights`, 3)[0], experts, (has) => `${name} has ${has} experts, not ${experts}`);
    checkCount(op, `${name}_experts_weights`, (experts * outputs * inputs) / storage.perElement(op, name));
    if (op.has(`${name}_experts_bias`)) op.shaped(`${name}_experts_bias`, [experts, outputs]);
  }
  return layers;
}

function swiglu(op: OpContext, g: Composer, gate: OutletId, linear: OutletId): OutletId {
  const limit = op.float("swiglu_limit", Number.POSITIVE_INFINITY);
  const opened = g.op("Swish", [g.op("Min", [gate, limit])], { alpha: op.float("activation_alpha") });
  return g.op("Mul", [opened, g.op("Add", [g.op("Clip", [linear, -limit, limit]), op.float("activation_beta")])]);
}

function activated(op: OpContext, g: Composer, inner: number, first: OutletId, third?: OutletId): OutletId {
  const activation = activationOf(op);
  if (activation === "swiglu") {
    const part = (start: number, end: number, step: number) => g.op("Slice", [first, [start], [end], [1], [step]]);
    if (third) return swiglu(op, g, first, third);
    if (fusionOf(op) === 1) return swiglu(op, g, part(0, 2 * inner, 2), part(1, 2 * inner, 2));
    return swiglu(op, g, part(0, inner, 1), part(inner, 2 * inner, 1));
  }
  const type = { relu: "Relu", gelu: "Gelu", silu: "Swish", identity: "Identity" }[activation];
  const y = g.op(type, [first], type === "Gelu" ? { approximate: "tanh" } : {});
  return third ? g.op("Mul", [y, third]) : y;
}

/** [token, expert]: the weight of each expert that the router picks, and 0 for the others. */
function routed(
  op: OpContext,
  g: Composer,
  storage: ExpertStorage,
  experts: number,
  logits: OutletId,
  given?: OutletId,
) {
  // Of experts that tie, onnxruntime picks the last, and TopK the first.
  const reversed = g.op("Slice", [logits, [-1], [-experts - 1], [1], [-1]]);
  const [, ranks] = g.ops("TopK", [reversed, [op.int("k")]], {}, 2);
  const picked = g.op("Sub", [experts - 1, ranks]);
  const shares = g.op("GatherElements", [given ?? g.op("Softmax", [logits]), picked], { axis: 1 });
  const total = () => g.op("ReduceSum", [shares, [1]]);
  const weights = storage.normalises(op) ? g.op("Div", [shares, total()]) : shares;
  const zeros = g.op("Expand", [Tensor.scalar(0, "float32"), g.op("Shape", [logits])]);
  return g.op("ScatterElements", [zeros, picked, weights], { axis: 1 });
}

function mixture(type: string, signature: Pick<Definition, "signatures">, storage: ExpertStorage): Definition {
  return {
    type,
    ...signature,
    // The router has a row for each token, so it shares an axis only with an input that has its tokens on one axis.
    axes: (op) => (op.rank(0) === 2 ? batchAxes(op, { input: 0, router_probs: 0, router_weights: 0 }) : []),
    infer(op) {
      layersOf(op, storage);
      return [op.shape(0)];
    },
    flops(op) {
      const weights = layersOf(op, storage).reduce((sum, { inputs, outputs }) => sum + inputs * outputs, 0);
      return D.product([2 * op.int("k") * weights, ...op.shape(0).slice(0, -1)]);
    },
    compose(op, g, ...inputs) {
      const [first, second, third] = layersOf(op, storage);
      const named = (name: string) => inputs[op.applied.signature.inputNames.indexOf(name)];
      const wide = (x: OutletId) => x && castTo(g, x, "float32");
      const tokens = g.op("Reshape", [wide(inputs[0]), [-1, first.inputs]]);
      const shares = routed(op, g, storage, first.experts, wide(named("router_probs")), wide(named("router_weights")));
      let sum = g.op("Expand", [Tensor.scalar(0, "float32"), g.op("Shape", [tokens])]);
      for (const expert of range(first.experts)) {
        const apply = (layer: ExpertLayer, x: OutletId) => {
          const partOf = (input: string) => {
            const all = named(`${layer.name}_${input}`);
            return all && g.op("Squeeze", [g.op("Slice", [all, [expert], [expert + 1]]), [0]]);
          };
          return plus(g, storage.multiply(op, g, layer, x, partOf), wide(partOf("experts_bias")));
        };
        const share = g.op("Slice", [shares, [expert], [expert + 1], [1]]);
        const rows = g.op("Transpose", [g.op("NonZero", [g.op("Squeeze", [share, [1]])])]);
        const own = (x: OutletId) => g.op("GatherND", [x, rows]);
        const x = own(tokens);
        const y = apply(second, activated(op, g, second.inputs, apply(first, x), third && apply(third, x)));
        sum = g.op("ScatterND", [sum, rows, g.op("Add", [own(sum), g.op("Mul", [y, own(share)])])]);
      }
      return [castTo(g, g.op("Reshape", [sum, g.op("Shape", [inputs[0]])], { allowzero: 1 }), op.dtype(0))];
    },
  };
}

const IN_FLOATS: ExpertStorage = {
  perElement: () => 1,
  check() {},
  multiply(_, g, { inputs, outputs }, x, partOf) {
    const weights = g.op("Reshape", [castTo(g, partOf("experts_weights"), "float32"), [outputs, inputs]]);
    return g.op("Gemm", [x, weights], { transB: 1 });
  },
  normalises: (op) => op.flag("normalize_routing_weights"),
};

const bitsOf = (op: OpContext, name: string) =>
  oneOf(op, op.has(`${name}_expert_weight_bits`) ? `${name}_expert_weight_bits` : "expert_weight_bits", [2, 4, 8]);

/** The scales in each row of a layer's weights: one for each block, or one in all. */
function scaleCount(op: OpContext, { name, inputs }: ExpertLayer): number {
  const isBlocked = op.rank(`${name}_scales`) === 3 && op.int("block_size", 0) > 0;
  return isBlocked ? Math.ceil(inputs / blockSizeOf(op)) : 1;
}

/** MatMulNBits has no scale for a whole row, so such a scale is repeated for blocks. This is their size. */
const rowBlockSize = (length: number) => [128, 64, 32].find((size) => length % size === 0) ?? 16;

const QUANTISED: ExpertStorage = {
  perElement: (op, name) => 8 / bitsOf(op, name),
  check(op, layer) {
    const { name, experts, inputs, outputs } = layer;
    op.choice("quant_type", ["int"]);
    oneOf(op, "weights_prepacked", [-1, 0]);
    const perByte = 8 / bitsOf(op, name);
    const count = scaleCount(op, layer);
    if (inputs % perByte !== 0) op.fail(`the ${inputs} weights in a row of ${name} do not fill whole bytes`);
    if (!D.sameDims(op.shape(`${name}_experts_weights`, 3).slice(1), [outputs, inputs / perByte])) {
      op.unsupported(
        `${name}_experts_weights must be [experts, ${outputs}, ${inputs / perByte}], with a row for each output`,
      );
    }
    checkCount(op, `${name}_scales`, experts * outputs * count);
    if (!op.has(`${name}_zero_points`)) return;
    const bytes =
      op.rank(`${name}_zero_points`) === 3 ? outputs * Math.ceil(count / perByte) : Math.ceil(outputs / perByte);
    checkCount(op, `${name}_zero_points`, experts * bytes);
  },
  multiply(op, g, layer, x, partOf) {
    const { name, inputs, outputs } = layer;
    const bits = bitsOf(op, name);
    const count = scaleCount(op, layer);
    const blockSize = count > 1 ? blockSizeOf(op) : rowBlockSize(inputs);
    const blocks = Math.ceil(inputs / blockSize);
    const perBlock = (values: OutletId) =>
      g.op("Expand", [g.op("Reshape", [castTo(g, values, "float32"), [outputs, count]]), [outputs, blocks]]);
    const rows = g.op("Reshape", [partOf("experts_weights"), [outputs, (inputs * bits) / 8]]);
    const missing = ((blocks * blockSize - inputs) * bits) / 8;
    const bytes = missing > 0 ? g.op("Pad", [rows, [0, 0, 0, missing]]) : rows;
    const packed = partOf("zero_points");
    const isPerRow = packed && op.rank(`${name}_zero_points`) < 3;
    const zeros =
      packed && perBlock(isPerRow ? unpack(g, packed, 1, bits, outputs) : unpack(g, packed, 2, bits, count));
    const settings = { K: inputs, N: outputs, bits, block_size: blockSize };
    return g.op("com.microsoft.MatMulNBits", [x, bytes, perBlock(partOf("scales")), zeros], settings);
  },
  // Without router_weights, onnxruntime takes the softmax of the picked experts alone, whatever the attribute says.
  normalises: (op) => !op.has("router_weights") || op.flag("normalize_routing_weights"),
};

const SHARED: Attributes = {
  k: ["int", 1],
  activation_type: ["string", "relu"],
  activation_alpha: ["float", 1],
  activation_beta: ["float", 0],
  swiglu_fusion: ["int", 0],
  swiglu_limit: "float",
  normalize_routing_weights: ["int", 0],
  use_sparse_mixer: ["int", 0],
};
const TYPES = { T: "float16 bfloat16 float32", S: "float16 bfloat16 float32" };

export const mixtures = microsoft([
  mixture(
    "MoE",
    signed(
      `input:T router_probs:T fc1_experts_weights:T fc1_experts_bias:T? fc2_experts_weights:T fc2_experts_bias:T?
       fc3_experts_weights:T? fc3_experts_bias:T?`,
      "output:T",
      SHARED,
      TYPES,
    ),
    IN_FLOATS,
  ),
  mixture(
    "QMoE",
    signed(
      `input:T router_probs:T fc1_experts_weights:uint8 fc1_scales:S fc1_experts_bias:T?
       fc2_experts_weights:uint8 fc2_scales:S fc2_experts_bias:T? fc3_experts_weights:uint8? fc3_scales:S?
       fc3_experts_bias:T? fc1_zero_points:uint8? fc2_zero_points:uint8? fc3_zero_points:uint8? router_weights:T?`,
      "output:T",
      {
        ...SHARED,
        expert_weight_bits: ["int", 4],
        fc1_expert_weight_bits: "int",
        fc2_expert_weight_bits: "int",
        fc3_expert_weight_bits: "int",
        block_size: "int",
        quant_type: ["string", "int"],
        weights_prepacked: ["int", -1],
        // The least precision that the model allows, which floats always meet.
        accuracy_level: ["int", 0],
      },
      TYPES,
    ),
    QUANTISED,
  ),
]);
