/** Takes the ops that move data down across the opsets in which they changed. */
import * as D from "../../../src/dims/index.ts";
import type { OutletId } from "../../../src/graph/ids.ts";
import { concrete, ifDetermined, known } from "../../../src/ops/context.ts";
import type { Composer, ComposerInput } from "../../../src/ops/definition.ts";
import { castTo } from "../../../src/ops/elementwise/operands.ts";
import { reductionOf } from "../../../src/ops/index/scatters.ts";
import { padsOf } from "../../../src/ops/layout/pad.ts";
import { sliceRanges, splitOf } from "../../../src/ops/layout/slices.ts";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { type Change, numbersOf, type Old, refuse, sizeAlong } from "../rewrite.ts";

/** The end of a Slice that takes all that is left. */
export const TO_THE_END = 2n ** 63n - 1n;

/** Without `allowzero`, a 0 in the target copies the input's size on that axis. */
function reshapeToZeros({ op, graph, inputs: [x, shape], respell }: Old) {
  if (!op.flag("allowzero")) return undefined;
  const plain = (...terms: ComposerInput[]) => respell({ allowzero: undefined }, terms);
  const target = op.dims("shape");
  const input = op.fact(0).shape ?? [];
  const isHarmless = (entry: D.Dim, axis: number) =>
    D.knownDifferent(entry, 0) || (axis < input.length && D.equals(entry, input[axis]));
  // A target may not hold both a -1 and a 0.
  if (target.includes(-1) || target.every(isHarmless)) return plain(x, shape);
  const sizes = target.map((entry) => (typeof entry === "number" && entry > 0 ? entry : -1));
  if (sizes.indexOf(-1) === sizes.lastIndexOf(-1)) return plain(x, sizes);
  // Where the target has a 0 there are no elements, so the input can first be given a 0 there for it to copy.
  const column = graph.op("Reshape", [x, target.map((_, axis) => (axis === 0 ? -1 : 1))]);
  const zerosAndOnes = castTo(graph, castTo(graph, shape, "bool"), "int64");
  return plain(graph.op("Expand", [column, zerosAndOnes]), shape);
}

function partOfShape({ op, graph, inputs: [x] }: Old) {
  if (op.int("start") === 0 && !op.has("end")) return undefined;
  const end = op.has("end") ? op.int("end") : TO_THE_END;
  return [graph.op("Slice", [graph.op("Shape", [x]), [op.int("start")], [end]])];
}

/** With `num_outputs`, the last part may be smaller than the others. */
function splitByCount({ op, graph, inputs: [x], respell }: Old) {
  if (!op.has("num_outputs")) return undefined;
  const count = op.outputCount;
  const sizes = ifDetermined(() => splitOf(op).sizes);
  if (sizes?.every((size) => D.equals(size, sizes[0]))) return respell({ num_outputs: undefined });
  if (sizes && D.isStatic(sizes)) return respell({ num_outputs: undefined, split: sizes });
  const whole = graph.op("Gather", [graph.op("Shape", [x]), [op.int("axis")]]);
  const part = graph.op("Div", [graph.op("Add", [whole, count - 1]), count]);
  const last = graph.op("Sub", [whole, graph.op("Mul", [part, count - 1])]);
  const parts = range(count).map((slot) => (slot < count - 1 ? part : last));
  return respell({ num_outputs: undefined }, [x, graph.op("Concat", parts, { axis: 0 })]);
}

function splitByComputedSizes({ op, graph, inputs: [x, sizes] }: Old) {
  // A branch that never runs may come to a negative size, which no runtime would load as an attribute.
  if (ifDetermined(() => op.ints("split", []).every((size) => size >= 0))) return undefined;
  let end = graph.constant(Tensor.from([0n]));
  return range(op.outputCount).map((slot) => {
    const start = end;
    end = graph.op("Add", [start, graph.op("Gather", [sizes, [slot]])]);
    return graph.op("Slice", [x, start, end, [op.int("axis")]]);
  });
}

/** The entries at `positions` of a vector that `extra` continues. They are a constant if the vector is. */
export function entriesOf(graph: Composer, vector: OutletId, extra: number[], positions: number[]): OutletId {
  const dtype = known(graph.fact(vector).dtype);
  const given = numbersOf(graph, vector);
  if (!given) return graph.op("Gather", [graph.op("Concat", [vector, extra], { axis: 0 }), positions]);
  const entries = positions.map((at) => (at < given.length ? given[at] : extra[at - given.length]));
  return graph.constant(Tensor.from(entries, [entries.length], dtype));
}

/** Where a list of a start for each of `axes` and then an end for each has those of every axis, or else `others`. */
export const boundPositions = (axes: readonly number[], rank: number, others: readonly number[]): number[] =>
  [0, 1].flatMap((side) =>
    range(rank).map((axis) => (axes.includes(axis) ? side * axes.length + axes.indexOf(axis) : others[side])),
  );

function padListedAxes({ op, graph, inputs: [x, pads, value, listed], respell }: Old) {
  if (!listed) return undefined;
  const rank = op.rank(0);
  const axes = ifDetermined(() => op.axes(op.ints("axes"), rank));
  if (axes) {
    const zero = 2 * axes.length;
    return respell({}, [x, entriesOf(graph, pads, [0], boundPositions(axes, rank, [zero, zero])), value]);
  }
  const starts = graph.op("Mod", [castTo(graph, listed, "int64"), rank]);
  const positions = graph.op("Concat", [starts, graph.op("Add", [starts, rank])], { axis: 0 });
  return respell({}, [x, graph.op("ScatterElements", [range(2 * rank).fill(0), positions, pads]), value]);
}

function padByWrapping({ op, graph, inputs: [x] }: Old) {
  const pads = padsOf(op);
  if (pads.mode !== "wrap") return undefined;
  const [before, after] = [concrete(pads.before), concrete(pads.after)];
  if ([...before, ...after].some((amount) => amount < 0)) refuse("it both wraps and crops");
  const wrap = (y: OutletId, axis: number) => {
    if (before[axis] + after[axis] === 0) return y;
    const size = sizeAlong(graph, x, axis);
    const positions = graph.op("Range", [-before[axis], graph.op("Add", [size, after[axis]]), 1]);
    return graph.op("Gather", [y, graph.op("Mod", [positions, size])], { axis });
  };
  return [range(op.rank(0)).reduce(wrap, x)];
}

function padWithAttribute({ op, inputs: [x, pads, given], respell }: Old) {
  const value = given && op.string("mode") === "constant" ? op.float("constant_value") : undefined;
  if (value !== undefined && !Object.is(Math.fround(value), value)) refuse(`its value ${value} is no float32`);
  return respell({ value }, [x, pads]);
}

function sliceWithSteps({ op, graph, inputs: [x], respell }: Old) {
  if (op.ints("steps", []).every((step) => step === 1)) return respell({ steps: undefined });
  const take = (y: OutletId, { axis, start, count, step }: ReturnType<typeof sliceRanges>[number]) => {
    const [first, length, stride] = concrete([start, count, step]);
    return graph.op("Gather", [y, range(length).map((at) => first + at * stride)], { axis });
  };
  return [sliceRanges(op).reduce(take, x)];
}

/** Indices that count from the front. Before opset 11, none may be negative. */
function fromFront(graph: Composer, indices: OutletId, size: () => number | OutletId): OutletId {
  const { constant, values } = graph.fact(indices);
  const given = numbersOf(graph, indices);
  if (given?.every((index) => index >= 0) || values?.every((index) => D.knownAtMost(0, index))) return indices;
  const length = size();
  if (constant && given && typeof length === "number") {
    const counted = Array.from(given, (index) => (index < 0 ? index + length : index));
    return graph.constant(Tensor.from(counted, constant.shape, "int64"));
  }
  const isNegative = graph.op("Less", [castTo(graph, indices, "float32"), 0]);
  const shift = graph.op("Mul", [castTo(graph, isNegative, "int64"), length]);
  return graph.op("Add", [castTo(graph, indices, "int64"), shift]);
}

function withIndicesFromFront({ op, graph, inputs }: Old): OutletId[] {
  return inputs.with(
    1,
    fromFront(graph, inputs[1], () => sizeAlong(graph, inputs[0], op.int("axis"))),
  );
}

function oneHotFromFront({ graph, inputs, respell }: Old) {
  const indices = fromFront(graph, castTo(graph, inputs[0], "int64"), () => castTo(graph, inputs[1], "int64"));
  return respell({}, inputs.with(0, indices));
}

/** Each tuple is given its own place on the batch axes as its first indices. */
function tuplesWithBatch({ op, graph, inputs: [x, tuples], respell }: Old) {
  if (op.int("batch_dims") === 0) return undefined;
  const rank = op.rank(1);
  const shape = graph.op("Concat", [graph.op("Shape", [tuples], { end: -1 }), [1]], { axis: 0 });
  const places = range(op.int("batch_dims")).map((axis) => {
    const positions = graph.op("Range", [0, sizeAlong(graph, tuples, axis), 1]);
    const others = range(rank).filter((other) => other !== axis);
    return graph.op("Expand", [graph.op("Unsqueeze", [positions, others]), shape]);
  });
  return respell({ batch_dims: undefined }, [x, graph.op("Concat", [...places, tuples], { axis: -1 })]);
}

/** The other order of the channels is a permutation of them. */
function depthByColumns({ op, graph, inputs: [x], respell }: Old) {
  if (op.string("mode") !== "CRD") return undefined;
  const [channels] = concrete([op.shape(0)[1]]);
  const area = op.int("blocksize") ** 2;
  const depth = channels / area;
  const order = range(channels).map((at) => (at % depth) * area + Math.floor(at / depth));
  return respell({ mode: undefined }, [graph.op("Gather", [x, order], { axis: 1 })]);
}

/** Identity took no sequence. Appending an item and erasing it gives the same one. */
function sameSequence({ op, graph, inputs: [x] }: Old) {
  const { kind, element } = op.fact(0);
  if (kind !== "sequence") return undefined;
  const shape = element?.shape?.map((size) => (typeof size === "number" && size < 2 ? size : 0)) ?? [];
  const item = Tensor.zeros(shape, known(element?.dtype));
  return [graph.op("SequenceErase", [graph.op("SequenceInsert", [x, item])])];
}

export const LAYOUT_CHANGES: readonly Change[] = [
  ["Reshape", 14, reshapeToZeros],
  ["Shape", 15, partOfShape],
  ["Split", 18, splitByCount],
  ["Split", 13, splitByComputedSizes],
  ["Pad", 19, padByWrapping],
  ["Pad", 18, padListedAxes],
  ["Pad", 11, padWithAttribute],
  ["Slice", 10, sliceWithSteps],
  ["Gather", 11, (old) => old.respell({}, withIndicesFromFront(old))],
  ["GatherND", 12, tuplesWithBatch],
  ["OneHot", 11, oneHotFromFront],
  [
    ["ScatterElements", "ScatterND"],
    18,
    ({ op }) => (["max", "min"].includes(reductionOf(op)) ? refuse(`it reduces by ${reductionOf(op)}`) : undefined),
  ],
  [
    "ScatterElements",
    11,
    (old) =>
      reductionOf(old.op) === "none"
        ? old.renamed("Scatter", withIndicesFromFront(old), { axis: old.op.int("axis") })
        : refuse(`it reduces by ${reductionOf(old.op)}`),
  ],
  ["DepthToSpace", 11, depthByColumns],
  ["Identity", 14, sameSequence],
];
