/**
 * Operators in terms of older ones, for the opsets that lack them. These are the operators that tgc computes directly:
 * one that its definition composes needs no entry here.
 */
import type { OutletId } from "../../../src/graph/ids.ts";
import type { Composer } from "../../../src/ops/definition.ts";
import { defaultClipBound } from "../../../src/ops/elementwise/activations.ts";
import { castTo, workingFloat } from "../../../src/ops/elementwise/operands.ts";
import { constantOf, fillValueOf } from "../../../src/ops/source/constants.ts";
import { DTYPES, type DType, dtypeOfCode, integerRange, isFloat } from "../../../src/tensor/dtype.ts";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { type Old, type Rewrite, refuse, sizeAlong } from "../rewrite.ts";
import { affineGrid, gridSample } from "./grids.ts";
import { dft, stft } from "./spectra.ts";

type Steps = (g: Composer, x: OutletId, op: Old["op"]) => OutletId;

/** Narrow floats are computed as float32, so that only the result is rounded. */
const ofFloats =
  (steps: Steps): Rewrite =>
  ({ op, graph, inputs: [x] }) => {
    const dtype = op.dtype(0);
    return [castTo(graph, steps(graph, castTo(graph, x, workingFloat(dtype)), op), dtype)];
  };

/** The steps are those that exporters write, so that runtimes recognise them. */
const gelu: Steps = (g, x, op) => {
  const cubic = () => g.op("Add", [x, g.op("Mul", [g.op("Pow", [x, 3]), 0.044715])]);
  const odd =
    op.choice("approximate", ["none", "tanh"]) === "none"
      ? g.op("Erf", [g.op("Div", [x, Math.SQRT2])])
      : g.op("Tanh", [g.op("Mul", [cubic(), Math.sqrt(2 / Math.PI)])]);
  return g.op("Mul", [g.op("Mul", [x, g.op("Add", [odd, 1])]), 0.5]);
};

const celu: Steps = (g, x, op) => {
  const alpha = op.float("alpha");
  if (alpha <= 0) refuse("its alpha is not positive");
  return g.op("Mul", [g.op("Elu", [g.op("Div", [x, alpha])]), alpha]);
};

/** A half goes to the even neighbour. */
const round: Steps = (g, x, op) => {
  const floor = g.op("Floor", [x]);
  const fraction = g.op("Sub", [x, floor]);
  const half = g.op("Mul", [floor, 0.5]);
  const isOdd = g.op("Greater", [half, g.op("Floor", [half])]);
  const isTieUp = g.op("And", [g.op("Not", [g.op("Less", [fraction, 0.5])]), isOdd]);
  const goesUp = g.op("Or", [g.op("Greater", [fraction, 0.5]), isTieUp]);
  return g.op("Add", [floor, castTo(g, goesUp, workingFloat(op.dtype(0)))]);
};

function isInfinite({ op, graph: g, inputs }: Old) {
  const dtype = workingFloat(op.dtype(0));
  const x = castTo(g, inputs[0], dtype);
  const limit = (flag: string) => (op.flag(flag) ? defaultClipBound(dtype) : Number.POSITIVE_INFINITY);
  return [g.op("Or", [g.op("Greater", [x, limit("detect_positive")]), g.op("Less", [x, -limit("detect_negative")])])];
}

/** Negating the opposite comparison would be wrong for NaN. */
const orEqual =
  (strict: string): Rewrite =>
  ({ graph: g, inputs }) => [g.op("Or", [g.op(strict, inputs), g.op("Equal", inputs)])];

/** Div rounds towards zero. Without `fmod`, the remainder has the sign of the divisor. */
function remainder({ op, graph: g, inputs: [a, b] }: Old) {
  if (isFloat(op.dtype(0))) refuse("it divides floats");
  const rest = g.op("Sub", [a, g.op("Mul", [g.op("Div", [a, b]), b])]);
  if (op.flag("fmod")) return [rest];
  const signsDiffer = g.op("Xor", [g.op("Less", [rest, 0]), g.op("Less", [b, 0])]);
  const isShort = g.op("And", [signsDiffer, castTo(g, rest, "bool")]);
  return [g.op("Add", [rest, g.op("Mul", [castTo(g, isShort, op.dtype(0)), b])])];
}

function complement({ op, graph, inputs: [x] }: Old) {
  const dtype = op.dtype(0);
  const allOnes = DTYPES[dtype].kind === "int" ? -1n : integerRange(dtype)[1];
  return [graph.op("Sub", [Tensor.scalar(allOnes, dtype), x])];
}

/** LayerNormalization, or RMSNormalization, which takes the mean to be 0. */
function standardise({ op, graph: g, inputs: [input, scale, bias] }: Old) {
  const stash = dtypeOfCode(op.int("stash_type")) ?? refuse("its stash_type is no type");
  const dtype: DType = stash === "float64" ? stash : workingFloat(op.dtype(0));
  const axis = op.int("axis");
  const count = axis < 0 ? -axis : op.rank(0) - axis;
  const meanOf = (x: OutletId) => g.op("ReduceMean", [x, range(count).map((at) => at - count)]);
  const x = castTo(g, input, dtype);
  const mean = op.applied.op.type === "LayerNormalization" ? meanOf(x) : undefined;
  const centred = mean ? g.op("Sub", [x, mean]) : x;
  const deviation = g.op("Sqrt", [g.op("Add", [meanOf(g.op("Pow", [centred, 2])), op.float("epsilon")])]);
  const scaled = g.op("Mul", [g.op("Div", [centred, deviation]), castTo(g, scale, dtype)]);
  const y = castTo(g, bias ? g.op("Add", [scaled, castTo(g, bias, dtype)]) : scaled, op.dtype(1));
  if (!mean) return [y];
  return [y, castTo(g, mean, stash), castTo(g, g.op("Reciprocal", [deviation]), stash)];
}

function triangle({ op, graph: g, inputs: [x, k] }: Old) {
  const [rows, columns] = [-2, -1].map((axis) => g.op("Range", [0, sizeAlong(g, x, axis), 1]));
  const edge = g.op("Unsqueeze", [k ? g.op("Add", [rows, k]) : rows, [1]]);
  const isCut = g.op(op.flag("upper") ? "Less" : "Greater", [columns, edge]);
  // Runtimes have no Where of booleans.
  return [op.dtype(0) === "bool" ? g.op("And", [g.op("Not", [isCut]), x]) : g.op("Where", [isCut, 0, x])];
}

/** The positions of so many ones count from 0. A Range of constants is left to be folded. */
function progression({ op, graph: g, inputs: [start, limit, delta] }: Old) {
  if (op.facts().every(({ constant }) => constant)) return undefined;
  const dtype = op.dtype(0);
  const gap = g.op("Sub", [limit, start]);
  const count = isFloat(dtype)
    ? g.op("Ceil", [g.op("Div", [gap, delta])])
    : g.op("Div", [g.op("Add", [gap, op.int("delta") - Math.sign(op.int("delta"))]), delta]);
  const shape = g.op("Reshape", [g.op("Max", [castTo(g, count, "int64"), 0]), [1]]);
  const ones = g.op("ConstantOfShape", [shape], { value: Tensor.from([1]) });
  const positions = castTo(g, g.op("Squeeze", [g.op("NonZero", [ones]), [0]]), dtype);
  return [g.op("Add", [g.op("Mul", [positions, delta]), start])];
}

/** An odd entry is cropped from the end, or added there. A Pad by a negative amount crops. */
function centreCropPad({ op, graph: g, inputs: [x, sizes] }: Old) {
  const axes = op.axes(op.ints("axes", range(op.rank(0))), op.rank(0));
  const growth = g.op("Sub", [castTo(g, sizes, "int64"), g.op("Gather", [g.op("Shape", [x]), axes])]);
  const before = g.op("Div", [growth, 2]);
  return [g.op("Pad", [x, g.op("Concat", [before, g.op("Sub", [growth, before])], { axis: 0 }), undefined, axes])];
}

/** The draws are float64: rounded to a narrower type, they would hit a small chance too often or never. */
function bernoulli({ op, graph: g, inputs: [chances] }: Old) {
  const wide = castTo(g, chances, "float64");
  const draws = g.op("RandomUniformLike", [wide], { seed: op.attribute("seed", "float") });
  return [g.op("Cast", [g.op("Less", [draws, wide])], { to: op.int("dtype", DTYPES[op.dtype(0)].code) })];
}

/** Each sample's update is written from that sample's own start on. */
function scatterIntoCache({ op, graph: g, inputs: [cache, update, starts] }: Old) {
  const rank = op.rank(0);
  const axis = op.axis(op.int("axis"), rank);
  const along = (vector: OutletId, at: number) =>
    g.op("Unsqueeze", [vector, range(rank).filter((other) => other !== at)]);
  const steps = along(g.op("Range", [0, sizeAlong(g, update, axis), 1]), axis);
  const linear = starts ? g.op("Add", [along(starts, 0), steps]) : steps;
  const positions = op.string("mode") === "circular" ? g.op("Mod", [linear, sizeAlong(g, cache, axis)]) : linear;
  return [g.op("ScatterElements", [cache, g.op("Expand", [positions, g.op("Shape", [update])]), update], { axis })];
}

export const SUBSTITUTES = new Map<string, Rewrite>([
  ["Gelu", ofFloats(gelu)],
  ["Celu", ofFloats(celu)],
  ["Mish", ofFloats((g, x) => g.op("Mul", [x, g.op("Tanh", [g.op("Softplus", [x])])]))],
  ["Swish", ofFloats((g, x, op) => g.op("Mul", [x, g.op("Sigmoid", [g.op("Mul", [x, op.float("alpha")])])]))],
  ["HardSwish", ofFloats((g, x) => g.op("Mul", [x, g.op("HardSigmoid", [x], { alpha: 1 / 6, beta: 0.5 })]))],
  ["ThresholdedRelu", ofFloats((g, x, op) => g.op("Where", [g.op("Greater", [x, op.float("alpha")]), x, 0]))],
  ["Round", ofFloats(round)],
  ["IsInf", isInfinite],
  ["GreaterOrEqual", orEqual("Greater")],
  ["LessOrEqual", orEqual("Less")],
  ["Mod", remainder],
  ["BitwiseNot", complement],
  ["LayerNormalization", standardise],
  ["RMSNormalization", standardise],
  ["Trilu", triangle],
  ["Range", progression],
  ["CenterCropPad", centreCropPad],
  ["TensorScatter", scatterIntoCache],
  ["Bernoulli", bernoulli],
  ["Constant", ({ op, graph }) => [graph.constant(constantOf(op))]],
  ["ConstantOfShape", ({ op, graph, inputs: [shape] }) => [graph.op("Expand", [fillValueOf(op), shape])]],
  ["GridSample", gridSample],
  ["AffineGrid", affineGrid],
  ["DFT", dft],
  ["STFT", stft],
]);
