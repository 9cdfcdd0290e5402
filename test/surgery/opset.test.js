import { describe, expect, test } from "vitest";
import { Analysis } from "../../src/analysis/index.ts";
import { graphsOf, isStructural } from "../../src/graph/op.ts";
import { Fact, InputError, Tensor, toOnnx, UnsupportedError, withOpset } from "../../src/index.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { isStandard } from "../../src/ops/registry.ts";
import { assertClose } from "../support/close.js";
import { buildModel } from "../support/graphs.js";
import { fromJson } from "../support/json-models.js";
import { reloaded, wave } from "../support/saved-models.js";

const nodesOf = (model) => graphsOf(model).flatMap(({ nodes }) => nodes.filter(({ op }) => !isStructural(op)));
const typesOf = (model) => nodesOf(model).map(({ op }) => op.type);

/** The model as a file in another opset, which has only that opset's operators and breaks none of their rules. */
async function converted(model, opset) {
  const result = await reloaded(withOpset(model, opset));
  expect(result.opsets.get("")).toBe(opset);
  const lapses = new Map();
  new Analysis(result.functions, { lapses }).run(result);
  expect([...lapses.values()]).toEqual([]);
  expect(nodesOf(result).filter(({ op }) => op.domain === "" && !isStandard(op))).toEqual([]);
  return result;
}

function assertSame(model, result, feeds) {
  const expected = interpret(model, feeds);
  const actual = interpret(result, feeds);
  for (const [slot, value] of expected.entries()) assertClose(actual[slot], value, { atol: 1e-5 });
}

class Fixed {
  constructor(value) {
    this.value = value;
  }
}

/** Marks a tensor as a constant. Any other is fed. */
const fixed = (values, shape, dtype) =>
  new Fixed(values instanceof Tensor ? values : Tensor.from(values, shape, dtype));

/** A model of one node, and its feeds. With `isDynamic`, the first input's axes are symbols. */
function oneNode(type, inputs, parameters = {}, { from = 27, outputs = 1, isDynamic = false } = {}) {
  const fed = [...inputs.entries()].filter(([, input]) => input instanceof Tensor);
  const shapeOf = (slot, { shape }) => shape.map((size, axis) => (isDynamic && slot === 0 ? `d${axis}` : size));
  const facts = fed.map(([slot, x]) => [`x${slot}`, Fact.tensor(x.dtype, shapeOf(slot, x))]);
  const terms = (x) => inputs.map((input, slot) => x[`x${slot}`] ?? (input instanceof Fixed ? input.value : input));
  const build = (g, x) => g.ops(type, terms(x), parameters, outputs);
  return [buildModel(Object.fromEntries(facts), build, { opset: from }), fed.map(([, x]) => x)];
}

const X = wave(2, 3, 4);
const IMAGE = wave(1, 4, 5, 6);
const SPECIAL = Tensor.from([Number.NaN, -Infinity, Infinity, 0, 0.5, 1.5, -2.5, 0.49999997, 3]);
const int64 = (values, shape) => Tensor.from(values, shape, "int64");
const int8 = (values, shape) => Tensor.from(values, shape, "int8");
const BIG = int64([2n ** 60n + 1n, -(2n ** 60n) - 1n, 0n]);
const scaled = (x, factor) =>
  Tensor.from(
    x.data.map((value) => value * factor),
    x.shape,
  );
const dynamic = { isDynamic: true };
const GRID = scaled(wave(1, 3, 4, 2), 2.7);

// biome-ignore format: a table
const CASES = [
  ["Softmax", [12, 9], [X], { axis: 1 }, dynamic],
  ["LogSoftmax", [11, 7], [X]],
  ["Softmax", [13], [X], { axis: 1 }, { from: 11, ...dynamic }],
  ["Reshape", [13], [wave(2, 3), int64([3, 2])], { allowzero: 1 }, dynamic],
  ["Reshape", [13, 9], [Tensor.zeros([3, 0, 2]), int64([0, 5, 0])], { allowzero: 1 }, dynamic],
  ["Reshape", [13], [Tensor.zeros([3, 0]), [0, 3]], { allowzero: 1 }],
  ["Shape", [14, 9], [X], { start: -2 }, dynamic],
  ["Shape", [13], [X], { start: -9, end: -1 }, dynamic],
  ["Split", [17, 11], [wave(2, 7)], { axis: -1, num_outputs: 3 }, { outputs: 3, ...dynamic }],
  ["Split", [13, 7], [wave(2, 7)], { axis: -1, num_outputs: 3 }, { outputs: 3 }],
  ["Split", [12], [X, int64([1, 3])], { axis: 2 }, { outputs: 2 }],
  ["Pad", [17, 10], [X, [1, 2], 5, [-2]], {}, dynamic],
  ["Pad", [13], [X, int64([1, 0, 2, 1]), undefined, [2, 0]], { mode: "edge" }],
  ["Pad", [18, 11], [X, [0, 4, 1, 0, 2, 0]], { mode: "wrap" }, dynamic],
  ["Pad", [12, 10], [Tensor.from([true, false]), [1, 1]]],
  ["Slice", [9], [X, [-1], [-9], [-1], [-2]]],
  ["Unsqueeze", [12, 10], [X, [-1, -4]]],
  ["Squeeze", [10], [wave(2, 1, 3), [-2]]],
  ["Gather", [10, 7], [X, int64([-1, 0, -4])], { axis: -1 }, dynamic],
  ["GatherND", [11], [X, int64([1, -1], [2, 1])], { batch_dims: 1 }, dynamic],
  ["Range", [9], [Tensor.scalar(7, "int64"), -1, -3]],
  ["Range", [10], [Tensor.scalar(0.5), 2, 0.4]],
  ["OneHot", [9], [int64([-1, 0, 7]), 3, fixed([0, 1])]],
  ["ScatterElements", [10], [wave(2, 3), int64([-1, 0], [2, 1]), wave(2, 1)], { axis: -1 }],
  ["DepthToSpace", [10], [wave(1, 8, 2, 2)], { blocksize: 2, mode: "CRD" }],
  ["ReduceMean", [17, 10], [X, [-1]], { keepdims: 0 }],
  ["ReduceMax", [13], [X, int64([-1, 0])], { keepdims: 0 }, dynamic],
  ["ReduceMean", [11], [X, int64([1])]],
  ["Pad", [13], [X, int64([1, 0, 2, 1]), 7, int64([-1, 0])]],
  ["ReduceSum", [11], [X, []]],
  ["ReduceSumSquare", [13], [X], { noop_with_empty_axes: 1 }],
  ["ReduceMax", [19, 11], [Tensor.from([true, false, false, false], [2, 2]), [1]]],
  ["ArgMax", [11], [Tensor.from([1, 3, 3, 2, 2, 0], [2, 3])], { axis: 1, select_last_index: 1 }, dynamic],
  ["TopK", [10, 9], [X, [2]], { largest: 0 }, { outputs: 2 }],
  ["Add", [13], [int8([100, -100]), int8([100, 5])]],
  ["Relu", [13, 11], [BIG]],
  ["Clip", [11], [BIG, -5, fixed([2n ** 60n], [], "int64")]],
  ["Clip", [10], [X, -0.5]],
  ["Clip", [10], [X, undefined, Tensor.scalar(0.25)]],
  ["Pow", [11], [X, fixed([3], [], "int64")]],
  ["Pow", [11], [Tensor.from([2, 3], [2], "int32"), int64([4, 3])]],
  ["GreaterOrEqual", [11, 9], [SPECIAL, 0.5]],
  ["Gemm", [10], [wave(2, 3), wave(3, 2)], { alpha: 2, beta: 3 }],
  ["LSTM", [13], [X, fixed(wave(1, 8, 4)), fixed(wave(1, 8, 2)), undefined, undefined, wave(2, 1, 2)], { hidden_size: 2, layout: 1 }, { outputs: 3 }],
  ["MaxPool", [21, 9], [IMAGE], { kernel_shape: [2, 2], strides: [2, 2], pads: [1, 1, 1, 1], ceil_mode: 1 }, { outputs: 2, ...dynamic }],
  ["AveragePool", [18, 9], [IMAGE], { kernel_shape: [3, 3], strides: [2, 2], pads: [1, 1, 1, 1], ceil_mode: 1, count_include_pad: 1, dilations: [1, 1] }],
  ["LpPool", [17], [IMAGE], { kernel_shape: [2, 2], strides: [2, 2], ceil_mode: 1 }],
  ["Resize", [17, 11, 10, 7], [IMAGE, undefined, fixed([2, 3])], { axes: [3, 2] }],
  ["Resize", [13], [IMAGE, undefined, undefined, [7, 4]], { axes: [-1, 2], mode: "linear" }, dynamic],
  ["Resize", [13], [IMAGE, fixed([0.1, 0.8]), undefined, [4]], { axes: [3], mode: "linear", coordinate_transformation_mode: "tf_crop_and_resize" }],
  ["Resize", [13], [IMAGE, undefined, undefined, [10, 99]], { axes: [2, 3], keep_aspect_ratio_policy: "not_larger", antialias: 1, mode: "linear" }],
  ["GridSample", [19, 15], [IMAGE, GRID], {}, dynamic],
  ["GridSample", [11], [IMAGE, GRID], { mode: "nearest", padding_mode: "border" }],
  ["GridSample", [13], [IMAGE, GRID], { padding_mode: "reflection", align_corners: 1 }],
  ["GridSample", [16], [wave(1, 2, 2, 3, 4), wave(1, 2, 1, 2, 3)]],
  ["GridSample", [13], [IMAGE, GRID], { mode: "cubic", padding_mode: "reflection" }],
  ["Resize", [13], [IMAGE, undefined, fixed([1, 1, 2, 0.5])], { mode: "linear", coordinate_transformation_mode: "align_corners" }],
  ["Bernoulli", [13], [Tensor.from([0, 1, 1, 0])]],
  ["AffineGrid", [13], [wave(2, 2, 3), int64([2, 1, 3, 4])]],
  ["RoiAlign", [13], [IMAGE, Tensor.from([0, 0, 2, 3], [1, 4]), [0]], { coordinate_transformation_mode: "output_half_pixel" }],
  ["GroupNormalization", [18, 11], [IMAGE, fixed(wave(4)), fixed(wave(4))], { num_groups: 2 }],
  ["LayerNormalization", [16, 7], [X, wave(3, 4), wave(4)], { axis: 1 }, { outputs: 3 }],
  ["RMSNormalization", [13], [X, wave(4)], {}, dynamic],
  ["BatchNormalization", [13], [X, wave(3), wave(3), wave(3), fixed([1, 2, 3])], { training_mode: 1 }, { outputs: 3 }],
  ["Attention", [22, 11], [wave(1, 4, 2, 3), wave(1, 2, 2, 3), wave(1, 2, 2, 3)], { is_causal: 1 }, { outputs: 3 }],
  ["Attention", [23], [wave(1, 1, 2, 3), wave(1, 1, 3, 3), wave(1, 1, 3, 3), wave(2, 1)]],
  ["Attention", [24], [wave(1, 1, 2, 3), wave(1, 1, 3, 3), wave(1, 1, 3, 3), wave(2, 1)], {}, { from: 23 }],
  ["Einsum", [11], [X, wave(4, 2)], { equation: "abc,cd->dab" }],
  ["Gelu", [19, 9], [X]],
  ["Gelu", [13], [X], { approximate: "tanh" }],
  ["Mish", [17], [X]],
  ["Swish", [23], [X], { alpha: 2 }],
  ["HardSwish", [13], [scaled(X, 5)]],
  ["Celu", [11], [X], { alpha: 2 }],
  ["Round", [10], [SPECIAL]],
  ["IsInf", [9], [SPECIAL], { detect_negative: 0 }],
  ["Mod", [9], [int64([7, -7, 7, -7, 6]), int64([3, 3, -3, -3, -3])]],
  ["BitwiseNot", [17, 13], [Tensor.from([0, 200], [2], "uint8")]],
  ["Trilu", [13, 9], [X, Tensor.scalar(-1, "int64")], { upper: 0 }, dynamic],
  ["CenterCropPad", [13], [X, int64([6, 1])], { axes: [1, 2] }],
  ["TensorScatter", [13], [X, wave(2, 2, 4), int64([0, 2])], { mode: "circular" }],
  ["CastLike", [13], [scaled(X, 9), int8([0])]],
  ["Dropout", [11], [X, 0.25]],
  ["Dropout", [9], [X], {}, { outputs: 2 }],
  ["Max", [11], [Tensor.from([2n ** 63n + 1n, 1n], [2], "uint64"), fixed([5], [], "uint64"), fixed([2], [], "uint64")]],
  ["Constant", [11, 8], [], { value_ints: [1, 2] }],
  ["HannWindow", [13], [8]],
  ["DFT", [19, 13], [wave(2, 5, 3, 2), undefined, 1], { inverse: 1 }],
  ["DFT", [13], [wave(2, 4, 2), 6], { inverse: 1, onesided: 1 }],
  ["DFT", [20], [wave(2, 5, 3, 1)], {}, { from: 17 }],
  ["STFT", [13], [wave(2, 20, 1), 3, wave(6)], { onesided: 1 }],
  ["QuantizeLinear", [19, 13, 10], [X, fixed([0.01, 0.02, 0.03])], { output_dtype: "int8" }],
  ["DequantizeLinear", [19, 11], [fixed([1, -8, 7, 3], [2, 2], "int4"), fixed([0.5, 2])]],
  ["DequantizeLinear", [13], [int8([1, 2, 3, 4], [1, 4]), fixed([0.5, 2], [1, 2])], { block_size: 2 }],
];

test.each(CASES)("%s means the same in opsets %j (case %#)", async (type, opsets, ...node) => {
  const [model, feeds] = oneNode(type, ...node);
  for (const opset of opsets) assertSame(model, await converted(model, opset), feeds);
});

test.each([
  ["Squeeze", 11, [wave(2, 1), int64([1])], {}, "its input axes is not constant. It needs opset 13"],
  [
    "ScatterND",
    17,
    [X, int64([0], [1, 1]), wave(1, 3, 4)],
    { reduction: "max" },
    "it reduces by max. It needs opset 18",
  ],
  ["ScatterND", 13, [X, int64([0], [1, 1]), wave(1, 3, 4)], { reduction: "add" }, "no attribute reduction"],
  ["RoiAlign", 13, [IMAGE, wave(1, 4), [0]], {}, "half_pixel coordinates. It needs opset 16"],
  ["Resize", 13, [IMAGE, undefined, fixed([1, 1, 0.5, 0.5])], { mode: "linear", antialias: 1 }, "antialiasing"],
  ["Resize", 10, [IMAGE, undefined, fixed([1, 1, 2, 2])], { mode: "linear" }, "half_pixel coordinates"],
  ["Cast", 13, [X], { to: "float8_e5m2" }, "Cast cannot give float8_e5m2 there. It needs opset 19"],
  ["Dropout", 11, [X, 0.5, Tensor.scalar(1, "bool")], {}, "training mode"],
  ["BitwiseAnd", 13, [BIG, BIG], {}, "BitwiseAnd came in opset 18"],
])("%s is refused in opset %i (case %#)", (type, opset, inputs, parameters, reason) => {
  const attempt = () => withOpset(oneNode(type, inputs, parameters)[0], opset);
  expect(attempt).toThrow(UnsupportedError);
  expect(attempt).toThrow(reason);
});

test.each(["float32", "float16"])(
  "a seeded Bernoulli of %s keeps its draws, where they are close to the chances",
  (dtype) => {
    const [drawing, feeds] = oneNode("RandomUniformLike", [Tensor.zeros([64], dtype)], { seed: 3 });
    const [model, chances] = oneNode("Bernoulli", interpret(drawing, feeds), { seed: 3 });
    assertSame(model, withOpset(model, 13), chances);
  },
);

test("a refusal names every node in the way, and the model stays as it was", () => {
  const facts = { x: Fact.tensor("int32", [2]) };
  const model = buildModel(facts, (g, { x }) => g.op("BitwiseOr", [g.op("BitwiseAnd", [g.op("Abs", [x]), x]), x]));
  const before = toOnnx(model);
  expect(() => withOpset(model, 13)).toThrow(/^2 nodes are in the way:\n.*\(BitwiseAnd\).*\n.*\(BitwiseOr\)/);
  expect(toOnnx(model)).toEqual(before);
});

test.each([6, 28, 13.5, "13"])("%j is no opset", (opset) => {
  expect(() => withOpset(oneNode("Relu", [X])[0], opset)).toThrow(InputError);
});

test("a quantiser stays one where it can, and a plain Reshape stays one node", async () => {
  const [weights] = oneNode("DequantizeLinear", [fixed([1, -8], [1, 2], "int4"), fixed([0.5, 2])]);
  const old = await converted(weights, 13);
  expect([typesOf(old), old.irVersion]).toEqual([["DequantizeLinear"], 7]);
  const [reshape] = oneNode("Reshape", [X, [-1, 4]], { allowzero: 1 }, dynamic);
  expect(typesOf(await converted(reshape, 13))).toEqual(["Reshape"]);
});

test("a quantiser of halves divides in float32 as before", async () => {
  const halves = scaled(wave(400), 900).cast("float16");
  const inputs = [halves, fixed([0.3], [], "float16"), fixed([0], [], "int16")];
  const [model, feeds] = oneNode("QuantizeLinear", inputs, {}, { from: 21 });
  const newer = await converted(model, 23);
  assertSame(model, newer, feeds);
  assertSame(model, await converted(newer, 21), feeds);
});

describe("a whole model", () => {
  const branch = (op) => ({
    nodes: [{ op, inputs: ["x", "axes"], outputs: [op] }],
    outputs: [{ name: op, type: "float32[2, 1, 4]" }],
  });

  test("has its bodies converted, and keeps its names, other domains and unread nodes", async () => {
    const model = await fromJson({
      opsets: { "": 18, "ai.onnx.ml": 2 },
      graph: {
        inputs: [
          { name: "x", type: "float32[2, 3, 4]" },
          { name: "c", type: "bool[]" },
        ],
        initializers: [
          { name: "axes", type: "int64[1]", data: [1] },
          { name: "spare", type: "int64[1]", data: [1] },
        ],
        nodes: [
          {
            name: "choice",
            op: "If",
            inputs: ["c"],
            outputs: ["r"],
            attributes: { then_branch: branch("ReduceMax"), else_branch: branch("ReduceSum") },
          },
          { name: "unread", op: "Mish", inputs: ["x"], outputs: ["u"] },
          { name: "act", op: "HardSwish", inputs: ["r"], outputs: ["y"] },
        ],
        outputs: [{ name: "y", type: "float32[2, 1, 4]" }],
      },
    });
    const old = await converted(model, 11);
    for (const condition of [0, 1]) assertSame(model, old, [X, Tensor.scalar(condition, "bool")]);
    expect([old.irVersion, old.opsets.get("ai.onnx.ml")]).toEqual([6, 2]);
    expect(["choice", "unread", "act"].map((name) => old.findNode(name).outputs[0].name)).toEqual(["r", "u", "y"]);
    expect(["axes", "spare"].map((name) => Boolean(old.findOutlet(name)))).toEqual([false, true]);
    expect(withOpset(old, 21).irVersion).toBe(10);
  });

  test("has a branch converted that cannot run on its sizes", async () => {
    const outputs = ["a", "b", "c", "d"];
    const split = { op: "Split", inputs: ["x"], outputs, attributes: { num_outputs: 4 } };
    const attributes = {
      then_branch: { nodes: [split], outputs: ["a"] },
      else_branch: { nodes: [{ op: "Neg", inputs: ["x"], outputs: ["n"] }], outputs: ["n"] },
    };
    const model = await fromJson({
      opsets: { "": 18 },
      graph: {
        inputs: [
          { name: "x", type: "float32[5]" },
          { name: "p", type: "bool[]" },
        ],
        nodes: [{ op: "If", inputs: ["p"], outputs: ["y"], attributes }],
        outputs: ["y"],
      },
    });
    const old = await converted(model, 11);
    assertSame(model, old, [wave(5), Tensor.scalar(0, "bool")]);
    expect(typesOf(old)).not.toContain("Split");
  });

  const withFunctions = (dtype = "float32") =>
    fromJson({
      irVersion: 8,
      opsets: { "": 20, local: 1 },
      graph: {
        inputs: [{ name: "x", type: `${dtype}[2, 3, 4]` }],
        nodes: [
          { op: "Peak", domain: "local", inputs: ["x"], outputs: ["p"] },
          { op: "Sizes", domain: "local", inputs: ["x"], outputs: ["s"], attributes: { axes: [0] } },
        ],
        outputs: [{ name: "p" }, { name: "s" }],
      },
      functions: [
        {
          name: "Peak",
          domain: "local",
          opsets: { "": 20 },
          inputs: ["a"],
          outputs: ["b"],
          nodes: [
            { op: "Constant", outputs: ["axes"], attributes: { value_ints: [1] } },
            { op: "ReduceMax", inputs: ["a", "axes"], outputs: ["b"] },
          ],
        },
        {
          name: "Sizes",
          domain: "local",
          opsets: { "": 20 },
          inputs: ["a"],
          outputs: ["b"],
          attributes: ["axes"],
          nodes: [
            { op: "Constant", outputs: ["axes"], attributes: { value_ints: { ref: "axes", kind: "ints" } } },
            { op: "Shape", inputs: ["a"], outputs: ["shape"] },
            { op: "ReduceProd", inputs: ["shape", "axes"], outputs: ["b"] },
          ],
        },
      ],
    });

  test.each([
    [21, ["Peak", "Sizes"]],
    [17, ["Peak"]],
    [13, []],
  ])("in opset %i keeps the functions %j, and inlines the rest", async (opset, kept) => {
    const model = await withFunctions();
    const result = await converted(model, opset);
    assertSame(model, result, [X]);
    expect(result.functions.map(({ name, body }) => [name, body.opsets.get("")])).toEqual(
      kept.map((name) => [name, opset]),
    );
    expect(result.opsets.has("local")).toBe(kept.length > 0);
  });

  test("inlines a function that is called with a type that the opset lacks", async () => {
    const model = await withFunctions("bool");
    const result = await converted(model, 18);
    expect(result.functions).toEqual([]);
    assertSame(model, result, [
      Tensor.from(
        X.data.map((value) => value > 0.9),
        X.shape,
        "bool",
      ),
    ]);
  });
});
