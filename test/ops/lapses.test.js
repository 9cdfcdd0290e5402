/** What onnxruntime lets pass. Each expected value is what onnxruntime gives. */
import { describe, expect, test } from "vitest";
import { compile, Fact, grad, lint, optimize, Tensor } from "../../src/index.ts";
import { assertClose } from "../support/close.js";
import { buildModel } from "../support/graphs.js";
import { hasCompiler } from "../support/native.js";
import { opCounts } from "../support/rules.js";
import { reloaded, run } from "../support/saved-models.js";
import { counting, ints, listOf, tensor } from "./literals.js";

const row = (...values) => tensor([[values]]);
const ramp = (length) => counting(1, 1, length);
const bytes = (list) => tensor(list, "uint8");
const same = (side, stride) => ({ auto_pad: `SAME_${side}`, strides: [stride] });
const pool = (size, stride, more) => ({ kernel_shape: [size], strides: [stride], ...more });

/** A model of one node that is fed `fed`, with its sizes fixed or symbolic, and has `constants` as further inputs. */
function modelOf({ type, fed, constants = [], attributes, opset = 17 }, isSymbolic = false) {
  const shapeOf = ({ shape }, slot) => shape.map((size, axis) => (isSymbolic ? `d${slot}_${axis}` : size));
  const inputs = fed.map((x, slot) => [`x${slot}`, Fact.tensor(x.dtype, shapeOf(x, slot))]);
  const build = (g, x) => g.op(type, [...Object.values(x), ...constants], attributes);
  return buildModel(Object.fromEntries(inputs), build, { opset });
}

const feedsOf = ({ fed }) => Object.fromEntries(fed.map((x, slot) => [`x${slot}`, x]));

async function runOn(engine, model, feeds) {
  const session = await compile(model, { engine, threads: 1 });
  const { y0 } = await session.run(feeds);
  await session.release();
  return y0;
}

const caseOf = ([name, type, fed, constants, attributes, expected, opset]) => ({
  name,
  type,
  fed,
  constants,
  attributes,
  expected,
  opset,
});

/** These break the specification. */
const LAPSES = [
  ["negative pads", "ConvTranspose", [row(1, 2)], [row(1, 10)], { pads: [-1, -1] }, [[[0, 1, 12, 20, 0]]]],
  ["negative pads", "Conv", [ramp(6)], [row(1, 10)], { pads: [-1, -2] }, [[[21, 32]]]],
  ["negative pads", "MaxPool", [ramp(5)], [], pool(2, 1, { pads: [-1, -1] }), [[[2, 3]]]],
  ["a bias with axes", "Conv", [row(1, 2)], [row(2), row(10)], {}, [[[12, 14]]]],
  ["too long a bias", "Conv", [row(1, 2)], [row(2), tensor([10, 20])], {}, [[[12, 14]]]],
  ["too many strides", "Conv", [ramp(4)], [row(2)], { strides: [2, 3] }, [[[0, 4]]]],
  ["too many pads", "Conv", [row(1, 2)], [row(2)], { pads: [1, 0, 2, 0] }, [[[0, 2, 4]]]],
  ["too many strides", "ConvTranspose", [row(1, 2)], [row(2)], { strides: [2, 3] }, [[[2, 0, 4]]]],
  ["an axis of a scalar", "ReduceSumSquare", [tensor(3)], [], { axes: [1] }, 9],
  ["an axis of a scalar", "ArgMax", [tensor(3)], [], { axis: 0 }, 0],
  ["a long stride", "ConvTranspose", [row(1, 2)], [row(3)], same("UPPER", 3), [[[3, 0, 0, 6]]]],
  ["pads beside auto_pad", "MaxPool", [ramp(4)], [], pool(2, 2, { auto_pad: "VALID", pads: [1, 1] }), [[[1, 3]]]],
  ["too large a window", "MaxPool", [row(7)], [], pool(2, 2), [[[7]]]],
  ["a window too large by a stride", "MaxPool", [row(7)], [], pool(3, 2), [[[]]]],
  ["too large a window", "AveragePool", [row(2, 4)], [], pool(3, 2), [[[3]]]],
  ["a counted overhang", "AveragePool", [row(2, 4)], [], pool(3, 2, { count_include_pad: 1 }), [[[2]]]],
  ["an overhang in opset 19", "AveragePool", [row(2, 4)], [], pool(3, 2, { count_include_pad: 1 }), [[[3]]], 19],
  ["an empty first part", "Concat", [counting(1, 0), counting(2, 1)], [], { axis: 1 }, [[0], [1]]],
  ["an empty last part", "Concat", [counting(2, 1), counting(3, 0)], [], { axis: 1 }, [[0], [1]]],
  ["one batch of data", "GatherND", [tensor([[5, 6, 7]]), ints([[2], [0]])], [], { batch_dims: 1 }, [7, 5]],
  [
    "fewer batches of data",
    "GatherND",
    [counting(2, 2), ints([[1], [0], [1], [0]])],
    [],
    { batch_dims: 1 },
    [1, 0, 3, 2],
  ],
  ["a repeated axis", "Squeeze", [row(1, 2)], [[0, 0]], {}, [[1, 2]]],
  ["too long a condition", "Compress", [tensor([5, 6])], [tensor([0, 1, 1], "bool")], {}, [6]],
  ["a slope wider than the input", "PRelu", [tensor([-1])], [tensor([2, 3])], {}, [-2, -3]],
  ["an early wrap", "Pad", [tensor([1, 2, 3])], [[1, 0]], { mode: "wrap" }, [3, 1, 2, 3]],
  ["an early max", "ScatterElements", [tensor([5])], [ints([0, 0]), tensor([9, 7])], { reduction: "max" }, [9]],
  ["no num_outputs", "Split", [tensor([1, 2])], [], {}, [1, 2], 18],
  ["too few axes", "MeanVarianceNormalization", [row(1, 3)], [], {}, [[[-1, 1]]]],
  ["an early list", "Constant", [], [], { value_floats: [1, 2] }, [1, 2], 9],
].map(caseOf);

const GREATEST = Math.fround(3.4028234e38);
const image = counting(1, 2, 2, 2);

/** Of these the specification says nothing, or says the same. */
const READINGS = [
  ["a long stride", "Conv", [ramp(14)], [row(1)], same("UPPER", 8), [[[2, 10]]]],
  ["a long stride, lower", "Conv", [ramp(16)], [row(1)], same("LOWER", 8), [[[2, 10]]]],
  ["a long stride", "ConvInteger", [bytes([[[1, 2, 3, 4]]])], [bytes([[[1]]])], same("UPPER", 4), [[[2]]]],
  ["a long stride", "MaxPool", [ramp(11)], [], { kernel_shape: [1], ...same("UPPER", 8) }, [[[1, 9]]]],
  ["a window without taps", "AveragePool", [row(1, 2)], [], pool(2, 1, { dilations: [3], pads: [1, 1] }), [[[0]]], 19],
  ["nothing", "ReduceMean", [counting(2, 0)], [], { axes: [1], keepdims: 0 }, [0, 0]],
  ["one bound", "Clip", [tensor([Infinity, -Infinity])], [0], {}, [GREATEST, 0]],
  [
    "a MaxPool's indices",
    "MaxUnpool",
    [tensor([[[7], [8]]])],
    [ints([[[1], [3]]]), [1, 2, 3]],
    pool(2, 2),
    [
      [
        [0, 7, 0],
        [8, 0, 0],
      ],
    ],
  ],
  ["opset 8", "Affine", [tensor([1, 2])], [], { alpha: 2, beta: 1 }, [3, 5], 8],
  ["opset 8", "Scale", [tensor([1, 2])], [], { scale: 3 }, [3, 6], 8],
  ["opset 8", "ScaledTanh", [tensor([1])], [], { alpha: 2, beta: 0.5 }, [2 * Math.tanh(0.5)], 8],
  ["opset 8", "ParametricSoftplus", [tensor([1])], [], { alpha: 2, beta: 3 }, [2 * Math.log1p(Math.exp(3))], 8],
  ["opset 8", "ThresholdedRelu", [tensor([1, 2])], [], {}, [0, 2], 8],
  ["opset 8", "ImageScaler", [counting(1, 2, 1, 1)], [], { scale: 2, bias: [10, 20] }, [[[[10]], [[22]]]], 8],
  ["a border", "Crop", [image], [], { border: [1, 0, 0, 1] }, [[[[1]], [[5]]]], 8],
  ["a size", "Crop", [image], [], { border: [0, 1, 0, 0], scale: [1, 1] }, [[[[2]], [[6]]]], 8],
  ["opset 9", "DynamicSlice", [counting(4), ints([1]), ints([-1])], [], {}, [1, 2], 9],
  [
    "opset 8",
    "MeanVarianceNormalization",
    [counting(2, 2, 1)],
    [],
    {},
    [
      [[-1], [-1]],
      [[1], [1]],
    ],
    8,
  ],
  [
    "all channels",
    "MeanVarianceNormalization",
    [counting(1, 2, 1)],
    [],
    { across_channels: 1, normalize_variance: 0 },
    [[[-0.5], [0.5]]],
    8,
  ],
  ["any opset", "MemcpyToHost", [tensor([1])], [], {}, [1]],
].map(caseOf);

test.each([...LAPSES, ...READINGS])("$type with $name runs, before and after it is optimised", async (entry) => {
  for (const model of [modelOf(entry), modelOf(entry, true)]) {
    const feeds = feedsOf(entry);
    const saved = await reloaded(optimize(model).model);
    for (const y of [
      await runOn("reference", model, feeds),
      await runOn("wasm", model, feeds),
      (await run(saved, feeds)).y0,
    ]) {
      assertClose(y, tensor(entry.expected, y.dtype));
    }
  }
});

test.skipIf(!hasCompiler)("native kernels skip the entries that negative padding cuts off", async () => {
  const entry = LAPSES.find(({ type }) => type === "Conv");
  expect(listOf(await runOn("native", modelOf(entry, true), feedsOf(entry)))).toEqual(entry.expected);
});

const lapsesIn = async (entry) => (await lint(modelOf(entry))).filter(({ rule }) => rule === "tolerated-lapse");

test.each(LAPSES)("lint reports $type with $name", async (entry) => {
  expect(await lapsesIn(entry)).toHaveLength(1);
});

test.each(READINGS)("lint finds no lapse in $type with $name", async (entry) => {
  expect(await lapsesIn(entry)).toEqual([]);
});

test("a Concat's shape is that of its filled part, also once optimised", async () => {
  const model = buildModel({ past: ["a", "p"], fresh: ["b", "s"] }, (g, { past, fresh }) =>
    g.op("Shape", [g.op("Concat", [past, fresh], { axis: 1 })]),
  );
  for (const candidate of [model, optimize(model).model]) {
    const shapeFor = async (past, fresh) => listOf(await runOn("wasm", candidate, { past, fresh }));
    expect(await shapeFor(counting(1, 0), counting(3, 2))).toEqual([3, 2]);
    expect(await shapeFor(counting(3, 2), counting(1, 0))).toEqual([3, 2]);
    await expect(shapeFor(counting(1, 1), counting(3, 2))).rejects.toThrow("may differ only along axis 1");
  }
});

test("a Pad is folded into a Conv whose SAME padding skips entries", async () => {
  const model = buildModel({ x: [1, 1, 8] }, (g, { x }) =>
    g.op("Conv", [g.op("Pad", [x, [0, 0, 2, 0, 0, 2]]), row(1)], same("UPPER", 4)),
  );
  expect(listOf((await run(optimize(model).model, { x: ramp(8) })).y0)).toEqual([[[0, 3, 7]]]);
});

test("a factor is not folded into a bias that is too long", async () => {
  const model = buildModel({ x: [1, 1, 2] }, (g, { x }) =>
    g.op("Mul", [g.op("Conv", [x, tensor([[[1]], [[2]]]), tensor([10, 20, 30])]), tensor([[2], [3]])]),
  );
  for (const candidate of [model, optimize(model).model]) {
    expect(listOf(await runOn("wasm", candidate, { x: row(1, 2) })).flat(2)).toEqual([22, 24, 66, 72]);
  }
});

test("a filled input of PRelu is not narrowed to less than its slope", async () => {
  const source = buildModel({ x: ["n"] }, (g, { x }) =>
    g.op("PRelu", [g.op("ConstantOfShape", [g.op("Shape", [x])], { value: tensor([-2]) }), x]),
  );
  expect(opCounts(optimize(source).model)).toHaveProperty("ConstantOfShape");
});

test("SplitToSequence with a scalar split and keepdims = 0 drops the axis", async () => {
  const model = buildModel({ x: ["n", 3] }, (g, { x }) =>
    g.op("SequenceAt", [g.op("SplitToSequence", [x, ints(1)], { axis: 1, keepdims: 0 }), ints(2)]),
  );
  for (const candidate of [model, optimize(model).model]) {
    expect(listOf(await runOn("wasm", candidate, { x: counting(2, 3) }))).toEqual([2, 5]);
  }
});

test.each([
  ["negative pads", (g, x) => g.op("Conv", [x, row(1, 10)], { pads: [-1, -2] }), [0, 1, 11, 10, 0, 0]],
  ["a negative pad at the end", (g, x) => g.op("Conv", [x, row(1, 10)], { pads: [0, -3] }), [1, 11, 10, 0, 0, 0]],
  ["skipped entries", (g, x) => g.op("Conv", [x, row(2)], same("UPPER", 6)), [0, 0, 2, 0, 0, 0]],
  ["too large a window", (g, x) => g.op("MaxPool", [x], pool(7, 7)), [0, 0, 0, 0, 0, 1]],
])("the gradient of a window with %s", async (_, build, expected) => {
  for (const length of [6, "n"]) {
    const source = buildModel({ x: [1, 1, length] }, (g, { x }) => g.op("ReduceSum", [build(g, x)], { keepdims: 0 }));
    const { model } = grad(source, { wrt: ["x"] });
    expect(listOf((await run(model, { x: ramp(6), grad_y0: Tensor.scalar(1) })).grad_x)).toEqual([[expected]]);
  }
});

test("the gradient of a bias has the shape in which the bias is stored", async () => {
  const source = buildModel({ x: [1, 1, 3], b: [1, 2] }, (g, { x, b }) =>
    g.op("ReduceSum", [g.op("Conv", [x, row(2), b])], { keepdims: 0 }),
  );
  const feeds = { x: ramp(3), b: counting(1, 2), grad_y0: Tensor.scalar(1) };
  expect(listOf((await run(grad(source, { wrt: ["b"] }).model, feeds)).grad_b)).toEqual([[3, 0]]);
});

test("a withdrawn operator is written in standard ones when the opset is raised", () => {
  const source = buildModel({ x: [2] }, (g, { x }) => g.op("ScaledTanh", [x], { alpha: 2, beta: 3 }), { opset: 8 });
  expect(opCounts(grad(source, { wrt: ["x"] }).model)).not.toHaveProperty("ScaledTanh");
});

describe("where onnxruntime's result is another", () => {
  test.each([
    ["AveragePool", [ramp(5)], pool(2, 2, { ceil_mode: 1, count_include_pad: 1 }), 17],
    ["MaxPool", [row(1, 2)], pool(2, 1, { dilations: [3], pads: [1, 1] }), 17],
    ["MeanVarianceNormalization", [counting(1, 1, 1, 1)], {}, 17],
    ["OneHot", [tensor([0.5]), tensor(3), tensor([0, 1])], {}, 17],
    ["ReduceLogSum", [ints([-3, 1])], {}, 17],
    ["ReduceMax", [tensor([1, Number.NaN, 3])], {}, 17],
    [
      "Resize",
      [row(1, 2, 4), undefined, tensor([1, 1, 1.5])],
      { mode: "linear", coordinate_transformation_mode: "align_corners" },
      19,
    ],
    ["Resize", [row(1, 2, 4), undefined, tensor([1, 1, 1.25])], { mode: "linear" }, 17],
  ])("%s of constants is not folded", (type, constants, attributes, opset) => {
    const model = modelOf({ type, fed: [], constants, attributes, opset });
    expect(opCounts(optimize(model).model)).toEqual({ [type]: 1 });
  });

  test("a shape is not folded either, and tgc keeps to the specification", async () => {
    const dilated = { ...same("UPPER", 1), kernel_shape: [3], dilations: [2] };
    const source = buildModel({ x: [1, 1, 7] }, (g, { x }) => g.op("Shape", [g.op("MaxPool", [x], dilated)]));
    const { model } = optimize(source);
    expect(opCounts(model)).toEqual({ MaxPool: 1, Shape: 1 });
    expect(listOf(await runOn("wasm", model, { x: ramp(7) }))).toEqual([1, 1, 7]);
  });
});
