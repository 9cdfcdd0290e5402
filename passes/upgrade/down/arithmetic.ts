/** Takes the ops that compute down across the opsets in which they changed. */
import * as D from "../../../src/dims/index.ts";
import type { OutletId } from "../../../src/graph/ids.ts";
import { concrete, ifDetermined, known, type OpContext } from "../../../src/ops/context.ts";
import { defaultClipBound } from "../../../src/ops/elementwise/activations.ts";
import { castTo } from "../../../src/ops/elementwise/operands.ts";
import { granularityOf } from "../../../src/ops/quantise/granularity.ts";
import { isInferenceDropout } from "../../../src/ops/random/sampling.ts";
import { signatureAt } from "../../../src/ops/spell.ts";
import { DTYPES, dtypeOfCode, isFloat, isInteger } from "../../../src/tensor/dtype.ts";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { type Change, composed, numbersOf, type Old, refuse, sizeAlong } from "../rewrite.ts";
import { widened } from "../types.ts";
import { masksEveryKey, SOFTMAXES } from "../upgrades.ts";
import { TO_THE_END } from "./layout.ts";

/** The older op works on all the axes from `axis` on, so the one axis is made the last. */
function overLastAxis({ op, graph, inputs: [x], respell }: Old) {
  if (op.int("axis") === -1) return respell({ axis: -1 });
  const shape = op.shape(0);
  const axis = op.axis(op.int("axis"), shape.length);
  if (shape.slice(axis + 1).every((size) => size === 1)) return respell({ axis });
  const last = shape.length - 1;
  const perm = range(shape.length).with(axis, last).with(last, axis);
  const [y] = respell({ axis: last }, [graph.op("Transpose", [x], { perm })]);
  return [graph.op("Transpose", [y], { perm })];
}

/** Each axis becomes two: [size, 1] if it is kept, and [1, size] if it is reduced. The second of each is then reduced. */
function overComputedAxes({ op, graph, inputs: [x, axes], respell }: Old) {
  const count = op.fact("axes").shape?.[0];
  if (typeof count !== "number") refuse("the number of its axes is not known");
  const ones = (length: number) => range(length).fill(1);
  const all = range(op.rank(0));
  const shape = graph.op("Shape", [x]);
  const kept = graph.op("ScatterElements", [shape, axes, ones(count)]);
  const reduced = graph.op("ScatterElements", [ones(all.length), axes, graph.op("Gather", [shape, axes])]);
  const inTurn = all.flatMap((axis) => [axis, all.length + axis]);
  const pairs = graph.op("Gather", [graph.op("Concat", [kept, reduced], { axis: 0 }), inTurn]);
  const changes = { axes: all.map((axis) => 2 * axis + 1), keepdims: 0, noop_with_empty_axes: undefined };
  const [y] = respell(changes, [graph.op("Reshape", [x, pairs], { allowzero: 1 })]);
  return [op.flag("keepdims") ? y : graph.op("Squeeze", [y, axes])];
}

/** Reducing no axis still squares, or takes the logarithm. So does reducing a new axis of one entry. */
function overListedAxes(old: Old) {
  const { op, graph, inputs, respell } = old;
  const [x] = inputs;
  const axes = ifDetermined(() => op.ints("axes", []));
  if (!axes) return overComputedAxes(old);
  const noop_with_empty_axes = undefined;
  if (axes.length > 0) return respell({ axes, noop_with_empty_axes });
  if (!op.flag("noop_with_empty_axes")) return respell({ axes: undefined, noop_with_empty_axes });
  return respell({ axes: [0], keepdims: 0, noop_with_empty_axes }, [graph.op("Unsqueeze", [x, [0]])]);
}

/** The last of the best is the first of them in the reversed input. */
function lastBest({ op, graph, inputs: [x], respell }: Old) {
  if (!op.flag("select_last_index")) return undefined;
  const axis = op.int("axis");
  const reversed = graph.op("Slice", [x, [-1], [-TO_THE_END], [axis], [-1]]);
  const [position] = respell({ select_last_index: undefined }, [reversed]);
  return [graph.op("Sub", [graph.op("Sub", [sizeAlong(graph, x, axis), 1]), position])];
}

/** Sorted results also serve where any order would. */
function greatestOnly({ op, graph, inputs: [x, k], respell }: Old) {
  const changes = { largest: undefined, sorted: undefined };
  if (op.flag("largest")) return respell(changes);
  if (!isFloat(op.dtype(0))) refuse("it takes the least of integers");
  const [values, indices] = respell(changes, [graph.op("Neg", [x]), k]);
  return [graph.op("Neg", [values]), indices];
}

const holdsIntegers = (op: OpContext) => isInteger(op.fact(0).dtype ?? "float32");

/** No float holds every int64, so integers are compared as they are. */
function integerExtreme({ op, graph, inputs }: Old) {
  if (!holdsIntegers(op)) return undefined;
  const beats = op.applied.op.type === "Max" ? "Greater" : "Less";
  // onnxruntime has a Where only for the wide signed types. A uint64 passes through int64 unchanged.
  const dtype = op.dtype(0);
  const picked = DTYPES[dtype].bits < 32 || dtype === "int32" ? "int32" : "int64";
  const compared = dtype === "uint64" ? dtype : picked;
  const better = (a: OutletId, b: OutletId) => {
    const isBeaten = graph.op(beats, [castTo(graph, b, compared), castTo(graph, a, compared)]);
    return graph.op("Where", [isBeaten, castTo(graph, b, picked), castTo(graph, a, picked)]);
  };
  return [castTo(graph, inputs.reduce(better), dtype)];
}

function clipByExtremes({ op, graph, inputs: [x, low, high] }: Old) {
  const limit = holdsIntegers(op) ? undefined : defaultClipBound(op.dtype(0));
  const [least, greatest] = [low ?? (limit && -limit), high ?? limit];
  const raised = least === undefined ? x : graph.op("Max", [x, least]);
  return [greatest === undefined ? raised : graph.op("Min", [raised, greatest])];
}

/** An attribute is a constant float32. */
function clipByAttributes(old: Old) {
  const { op, graph, inputs } = old;
  const fits = op.dtype(0) !== "float64" && inputs.slice(1).every((bound) => !bound || numbersOf(graph, bound));
  return fits ? undefined : clipByExtremes(old);
}

/** Base and exponent had one float type. */
function powerOfOneType({ op, graph, inputs: [base, exponent], respell }: Old) {
  const dtype = op.dtype(0);
  if (dtype === op.dtype(1) && isFloat(dtype)) return undefined;
  if (dtype === "int64") refuse("no float holds every int64");
  const { constant } = op.fact(1);
  const narrowed = constant && isFloat(dtype) ? constant.tensor().cast(dtype) : undefined;
  const exact = numbersOf(graph, exponent);
  if (narrowed?.numbers().every((value, at) => value === exact?.[at])) return respell({}, [base, narrowed]);
  const [power] = respell({}, [castTo(graph, base, "float64"), castTo(graph, exponent, "float64")]);
  return [castTo(graph, power, dtype)];
}

function equalFloats({ op, graph, inputs }: Old) {
  if (!isFloat(op.dtype(0))) return undefined;
  const reasons = [graph.op("Less", inputs), graph.op("Greater", inputs), ...inputs.map((x) => graph.op("IsNaN", [x]))];
  return [graph.op("Not", [reasons.reduce((a, b) => graph.op("Or", [a, b]))])];
}

/** These did not broadcast. */
function ofOneShape({ op, graph, inputs }: Old) {
  if (inputs.every((_, slot) => D.sameDims(op.shape(slot), op.shape(0)))) return undefined;
  if (op.applied.op.type !== "Sum") refuse("its inputs differ in shape");
  return [inputs.reduce((a, b) => graph.op("Add", [a, b]))];
}

/** The steps come first in X and Y, and the directions in the states. */
function stepsFirst({ op, graph, inputs, respell }: Old) {
  if (!op.flag("layout")) return undefined;
  const swapped = (x: OutletId) => graph.op("Transpose", [x], { perm: [1, 0, 2] });
  const isBatched = (slot: number) => /^(x|initial_.)$/.test(op.applied.signature.inputNames[slot]);
  const terms = inputs.map((x, slot) => (x && isBatched(slot) ? swapped(x) : x));
  const [y, ...states] = respell({ layout: undefined }, terms);
  return [graph.op("Transpose", [y], { perm: [2, 0, 1, 3] }), ...states.map(swapped)];
}

/** The opset that brought each way to share a scale. */
const GRANULARITY_SINCE = { tensor: 10, axis: 13, block: 21 };

/** Before opset 23, a quantiser divides in float32, and its floats have the type of its scale. */
function hasPlainTypes(op: OpContext): boolean {
  const named = (attribute: string) => (op.flag(attribute) ? dtypeOfCode(op.int(attribute)) : op.dtype(1));
  if (op.applied.op.type === "DequantizeLinear") return named("output_dtype") === op.dtype(1);
  return op.version < 23 || (named("precision") === "float32" && op.dtype(0) === op.dtype(1));
}

/** A quantiser that the older op can stand for stays one, so that runtimes still compute in integers. */
function olderQuantiser(old: Old) {
  const { op, graph, version, inputs, renamed, respell } = old;
  const { type } = op.applied.op;
  const target = signatureAt(type, version);
  const takes = (x: OutletId, slot: number) => target.inputs[slot].types.has(known(graph.fact(x).dtype));
  const terms = [...inputs];
  if (type === "DequantizeLinear" && isInteger(op.dtype(0)) && DTYPES[op.dtype(0)].bits < 8 && !takes(terms[0], 0)) {
    const byte = DTYPES[op.dtype(0)].kind === "int" ? "int8" : "uint8";
    for (const slot of [0, 2]) if (terms[slot]) terms[slot] = widened(graph, terms[slot], byte);
  }
  if (version >= 23) return respell({}, terms);
  const { per } = granularityOf(op);
  if (version < GRANULARITY_SINCE[per] || !hasPlainTypes(op)) return composed(old);
  if (type === "QuantizeLinear" && op.flag("output_dtype") && !op.has(2)) {
    terms[2] = graph.constant(Tensor.zeros(concrete(op.shape(1)), dtypeOfCode(op.int("output_dtype"))));
  }
  if (!terms.every((x, slot) => !x || takes(x, slot))) return composed(old);
  const parameters = {
    axis: per === "tensor" ? undefined : op.int("axis"),
    block_size: per === "block" ? op.int("block_size") : undefined,
    saturate: op.int("saturate", 1) === 0 && version >= 19 ? 0 : undefined,
  };
  return renamed(type, terms, parameters, version);
}

/** Runtimes fill the mask of the older op in different ways, so it is made apart. */
function inferenceDropout({ op, graph, inputs: [x], respell }: Old) {
  if (!isInferenceDropout(op)) refuse("it may be in training mode");
  if (!op.wants(1)) return respell({ seed: undefined, ratio: ifDetermined(() => op.float("ratio", 0.5)) }, [x]);
  return [x, graph.op("ConstantOfShape", [graph.op("Shape", [x])], { value: Tensor.from([true]) })];
}

const REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare"];
const QUANTISERS = ["QuantizeLinear", "DequantizeLinear"];

export const ARITHMETIC_CHANGES: readonly Change[] = [
  [SOFTMAXES, 13, overLastAxis],
  [REDUCTIONS.map((name) => `Reduce${name}`), 18, overListedAxes],
  ["ReduceSum", 13, overListedAxes],
  [["ArgMax", "ArgMin"], 12, lastBest],
  ["TopK", 11, greatestOnly],
  ["Relu", 14, ({ op, graph, inputs: [x] }) => (holdsIntegers(op) ? [graph.op("Max", [x, 0])] : undefined)],
  [["Max", "Min"], 12, integerExtreme],
  [["Max", "Min", "Sum", "Mean"], 8, ofOneShape],
  ["Clip", 12, (old) => (holdsIntegers(old.op) ? clipByExtremes(old) : undefined)],
  ["Clip", 11, clipByAttributes],
  ["Pow", 12, powerOfOneType],
  ["Equal", 11, equalFloats],
  ["Gemm", 11, ({ inputs: [a, b, c], respell }) => (c ? undefined : respell({ beta: undefined }, [a, b, 0]))],
  [["LSTM", "GRU", "RNN"], 14, stepsFirst],
  ...[25, 23, 21, 19, 13].map((opset): Change => [QUANTISERS, opset, olderQuantiser]),
  ["Dropout", 12, inferenceDropout],
  ["GroupNormalization", 21, composed],
  ["Attention", 24, (old) => (masksEveryKey(old.op) ? undefined : composed(old))],
  ["DFT", 20, ({ op, respell }) => respell({ axis: op.axis(op.int("axis", -2), op.rank(0)) })],
];
