/** Activations and products that onnxruntime's optimiser joins with their neighbours. */
import { quote } from "../../errors.ts";
import type { OutletId } from "../../graph/ids.ts";
import { range } from "../../tensor/shape.ts";
import { known, type OpContext } from "../context.ts";
import type { Composer } from "../definition.ts";
import {
  type Attributes,
  CONV,
  type Composition,
  lastSize,
  microsoft,
  plus,
  signed,
  widened,
  written,
} from "./domain.ts";

function biased(op: OpContext, g: Composer, x: OutletId, bias?: OutletId): OutletId {
  if (bias) op.shaped(1, [lastSize(op, 0)]);
  return plus(g, x, bias);
}

const gelu = (approximate: string) =>
  widened((op, g, x, bias) => [g.op("Gelu", [biased(op, g, x, bias)], { approximate })]);

/** left · gelu(right), for the two halves of the last axis. */
const splitGelu: Composition = (op, g, x, bias) => {
  const [left, right] = g.ops("Split", [biased(op, g, x, bias)], { axis: -1, num_outputs: 2 }, 2);
  const [a, b] = [left, right].map((half) => known(g.fact(half).shape?.at(-1)));
  op.equal(a, b, () => "the last axis must have an even size");
  return [g.op("Mul", [left, g.op("Gelu", [right])])];
};

/** `transBatch` moves the first axis behind the batch axes, and `trans` then swaps the last two. */
function oriented(op: OpContext, g: Composer, x: OutletId, name: "A" | "B"): OutletId {
  const [moves, swaps] = [op.flag(`transBatch${name}`), op.flag(`trans${name}`)];
  if (!moves && !swaps) return x;
  const rank = op.rank(name);
  if (moves && (rank < 3 || op.rank("A") !== op.rank("B"))) op.fail("transBatch needs operands of one rank, from 3 up");
  if (rank < 2) return x;
  const axes = moves ? [...range(rank - 1).slice(1), 0, rank - 1] : range(rank);
  return g.op("Transpose", [x], { perm: swaps ? [...axes.slice(0, -2), ...axes.slice(-2).reverse()] : axes });
}

const fusedMatMul: Composition = (op, g, a, b) => {
  const product = g.op("MatMul", [oriented(op, g, a, "A"), oriented(op, g, b, "B")]);
  return [op.float("alpha") === 1 ? product : g.op("Mul", [product, op.float("alpha")])];
};

/** The activations that may be fused, with their parameters in order. */
const ACTIVATIONS = new Map<string, readonly string[]>([
  ...["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"].map((type) => [type, []] as const),
  ...["LeakyRelu", "Elu", "ThresholdedRelu"].map((type) => [type, ["alpha"]] as const),
  ...["HardSigmoid", "ScaledTanh", "ParametricSoftplus"].map((type) => [type, ["alpha", "beta"]] as const),
  ["Selu", ["alpha", "gamma"]],
  ["Clip", ["min", "max"]],
]);

/** The activations that ONNX has withdrawn are alpha · f(beta · x), for this f. */
const SCALED = new Map([
  ["ScaledTanh", "Tanh"],
  ["ParametricSoftplus", "Softplus"],
]);

/** Checks the activation before the product is built, whose shapes an unknown one may read differently. */
function activationOf(op: OpContext, g: Composer, parameter: (name: string, index: number) => number) {
  const type = op.string("activation", "");
  if (type === "") return (x: OutletId) => x;
  const names = ACTIVATIONS.get(type) ?? op.unsupported(`the activation ${quote(type)} is not supported`);
  const parameters = Object.fromEntries(names.map((name, index) => [name, parameter(name, index)]));
  const inner = SCALED.get(type);
  if (inner) return (x: OutletId) => g.op("Mul", [g.op(inner, [g.op("Mul", [x, parameters.beta])]), parameters.alpha]);
  return (x: OutletId) => g.op(type, [x], parameters);
}

const TRANSPOSES: Attributes = { alpha: ["float", 1], transA: ["int", 0], transB: ["int", 0] };
const GEMM: Attributes = { ...TRANSPOSES, beta: ["float", 1] };

const fusedGemm: Composition = (op, g, ...inputs) => {
  const activate = activationOf(op, g, (name) => op.float(`activation_${name}`));
  return [activate(g.op("Gemm", inputs, written(op, GEMM)))];
};

const fusedConv: Composition = (op, g, x, w, bias, addend) => {
  const parameters = op.floats("activation_params", []);
  const activate = activationOf(op, g, (name, at) => parameters[at] ?? op.fail(`activation_params lacks ${name}`));
  const y = g.op("Conv", [x, w, bias], written(op, CONV));
  if (addend) op.shaped("Z", known(g.fact(y).shape));
  return [activate(plus(g, y, addend))];
};

export const fusedOps = microsoft([
  { type: "Gelu", ...signed("X:T", "Y:T"), compose: gelu("none") },
  { type: "BiasGelu", ...signed("A:T B:T", "C:T"), compose: gelu("none") },
  { type: "FastGelu", ...signed("X:T bias:T?", "Y:T"), compose: gelu("tanh") },
  { type: "BiasSplitGelu", ...signed("X:T bias:T", "Y:T"), compose: widened(splitGelu) },
  {
    type: "QuickGelu",
    ...signed("X:T", "Y:T", { alpha: ["float", Math.fround(1.702)] }),
    compose: (op, g, x) => [g.op("Swish", [x], { alpha: op.float("alpha") })],
  },
  {
    type: "BiasAdd",
    ...signed("X:T bias:T skip:T", "Y:T"),
    compose: widened((op, g, x, bias, skip) => {
      op.shaped("skip", op.shape(0));
      return [g.op("Add", [biased(op, g, x, bias), skip])];
    }),
  },
  {
    type: "FusedMatMul",
    ...signed("A:T B:T", "Y:T", { ...TRANSPOSES, transBatchA: ["int", 0], transBatchB: ["int", 0] }),
    compose: widened(fusedMatMul),
  },
  { type: "TransposeMatMul", ...signed("A:T B:T", "Y:T", TRANSPOSES), compose: widened(fusedMatMul) },
  {
    type: "FusedGemm",
    ...signed("A:T B:T C:T?", "Y:T", {
      ...GEMM,
      activation: "string",
      activation_alpha: "float",
      activation_beta: "float",
      activation_gamma: "float",
    }),
    compose: widened(fusedGemm),
  },
  {
    type: "FusedConv",
    ...signed("X:T W:T B:T? Z:T?", "Y:T", { ...CONV, activation: "string", activation_params: "floats" }),
    compose: widened(fusedConv),
  },
]);
