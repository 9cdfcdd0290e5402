import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { Fact } from "../../src/graph/fact.ts";
import { graphsOf } from "../../src/graph/op.ts";
import { lint, load, withDynamicBatch } from "../../src/index.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { concatenate } from "../../src/ops/layout/copy.ts";
import { checkRows } from "../../src/surgery/batch/check.ts";
import { range, sizeOf } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { assertClose } from "../support/close.js";
import { choose, loop, scan } from "../support/control.js";
import { buildModel } from "../support/graphs.js";
import { seededTensor } from "../support/tensors.js";

const w = (...shape) => seededTensor(shape, { seed: sizeOf(shape), low: -1, high: 1 });
const tiled = (rows, ...shape) =>
  w(1, ...shape)
    .broadcastTo([rows, ...shape])
    .copy();
const ints = (...shape) => Fact.tensor("int64", shape);
const typesIn = (model) => graphsOf(model).flatMap((graph) => graph.order().map(({ op }) => op.type));
const declared = (ports) => ports.map(({ type }) => type.shape.map(({ value }) => value));

/** Makes the batch dynamic, and holds three baked batches run together against each run alone. */
async function batched(source, { options, rows = 1, length = 5 } = {}) {
  const before = typesIn(source);
  const { model, report } = await withDynamicBatch(source, "N", options);
  expect(typesIn(source)).toEqual(before);
  expect(report).toMatchObject({ baked: rows, unchecked: undefined });
  model.checkEdges();
  const axes = source.inputs.map(({ name }) => report.inputs[name]);
  const feeds = range(3).map((run) =>
    source.inputs.map(({ outlet }, slot) => {
      const { dtype, shape } = source.fact(outlet);
      const sizes = shape.map((dim, axis) => (axis === axes[slot] ? rows : typeof dim === "number" ? dim : length));
      const bounds = dtype === "int64" ? { low: 0, high: 3 } : {};
      return seededTensor(sizes, { dtype, ...bounds, seed: slot + (axes[slot] === null ? 0 : 10 * run) });
    }),
  );
  const join = (values, axis) =>
    axis === null
      ? values[0]
      : concatenate(
          values.map((x) => (x.rank ? x : x.reshape([1]))),
          axis,
        );
  const apart = feeds.map((feed) => interpret(source, feed));
  const together = interpret(
    model,
    axes.map((axis, slot) =>
      join(
        feeds.map((feed) => feed[slot]),
        axis,
      ),
    ),
  );
  for (const [slot, { name }] of model.outputs.entries()) {
    assertClose(
      together[slot],
      join(
        apart.map((outputs) => outputs[slot]),
        report.outputs[name],
      ),
      { rtol: 1e-4, atol: 1e-5 },
    );
  }
  return { model, report };
}

const reshape = (g, x, ...shape) => g.op("Reshape", [x, shape]);
const transpose = (g, x, ...perm) => g.op("Transpose", [x], { perm });
const lstm = (g, x, ...state) =>
  g.ops("LSTM", [x, w(1, 8, 3), w(1, 8, 2), undefined, undefined, ...state], { hidden_size: 2 }, 2);

/** By name: the inputs at a batch of `b`, and the graph. */
const ANY_BATCH = {
  "a classifier's Reshape": (b) => [
    { x: [b, 2, 3] },
    (g, { x }) => g.op("Gemm", [reshape(g, x, b, -1), w(6, 4), w(1, 4)]),
  ],
  "a batch merged with heads": (b) => [
    { x: [4, b, 6], mask: [b, 4] },
    (g, { x, mask }) => {
      const heads = transpose(g, reshape(g, g.op("MatMul", [x, w(6, 6)]), 4, b * 2, 3), 1, 0, 2);
      const bias = reshape(g, g.op("Expand", [reshape(g, mask, b, 1, 1, 4), [b, 2, 1, 4]]), b * 2, 1, 4);
      const scores = g.op("Add", [g.op("MatMul", [heads, transpose(g, heads, 0, 2, 1)]), bias]);
      const rows = reshape(g, transpose(g, g.op("MatMul", [g.op("Softmax", [scores]), heads]), 1, 0, 2), 4 * b, 6);
      return reshape(g, g.op("Gemm", [rows, w(6, 2)]), 4, b, 2);
    },
    { axes: { x: 1 } },
  ],
  "a batch merged with windows, and a mask tiled to it": (b) => [
    { x: [b, 4, 4, 2] },
    (g, { x }) => {
      const windows = reshape(g, transpose(g, reshape(g, x, b, 2, 2, 2, 2, 2), 0, 1, 3, 2, 4, 5), b * 4, 4, 2);
      const masked = g.op("Add", [windows, tiled(b, 4, 4, 1).reshape([b * 4, 4, 1])]);
      return reshape(g, g.op("Softmax", [masked], { axis: 1 }), b, 32);
    },
  ],
  "a class token, stored or expanded": (b) => [
    { x: [b, 3, 2] },
    (g, { x }) =>
      g.op(
        "Concat",
        [tiled(b, 1, 2), g.op("Expand", [w(1, 1, 2), [b, 1, 2]]), g.op("Tile", [w(1, 1, 2), [b, 1, 1]]), x],
        { axis: 1 },
      ),
  ],
  "a recurrent layer's initial state": (b) => [
    { x: [b, 4, 3] },
    (g, { x }) =>
      lstm(g, transpose(g, x, 1, 0, 2), g.op("ConstantOfShape", [[1, b, 2]]), tiled(b, 2).reshape([1, b, 2])),
  ],
  "steps first, a state that is fed, and a setting": (b) => [
    { x: [5, b, 3], h: [1, b, 2], gain: [] },
    (g, { x, h, gain }) => lstm(g, g.op("Mul", [x, gain]), h),
  ],
  "the sizes of a Resize and the ends of a Slice": (b) => [
    { x: [b, 2, 3, 3] },
    (g, { x }) => g.op("Slice", [g.op("Resize", [x, undefined, undefined, [b, 2, 6, 6]]), [0, 1], [b, 2]]),
  ],
  "a Squeeze without axes": (b) => [
    { x: [b, 3, 2, 2] },
    (g, { x }) => g.op("Softmax", [g.op("MatMul", [g.op("Squeeze", [g.op("GlobalAveragePool", [x])]), w(3, 4)])]),
  ],
  "sizes that are computed, beside a dynamic length": (b) => [
    { x: [b, "T", 4] },
    (g, { x }) => {
      const lengths = g.op("Shape", [x], { end: 2 });
      const heads = g.op("Reshape", [x, g.op("Concat", [lengths, [2, 2]], { axis: 0 })]);
      const ones = g.op("ConstantOfShape", [g.op("Concat", [lengths, [1, 2]], { axis: 0 })]);
      const tokens = g.op("MatMul", [reshape(g, g.op("Concat", [heads, ones], { axis: 2 }), -1, 6), w(6, 2)]);
      return reshape(g, tokens, b, -1, 2);
    },
  ],
  "two images through one network": (b) => [
    { x: [b, 3], y: [b, 3] },
    (g, { x, y }) => {
      const both = g.op("MatMul", [g.op("Concat", [x, y, g.op("Tile", [x, [2, 1]])], { axis: 0 }), w(3, 2)]);
      const [first, second] = g.ops("Split", [both, [b, b, 2 * b]], {}, 3);
      return g.op("Sub", [g.op("Mul", [first, second]), g.op("Slice", [both, [3 * b], [4 * b]])]);
    },
  ],
  "indices that count through the rows": (b) => [
    { x: [b, 3] },
    (g, { x }) => {
      const tuples = Tensor.from(
        range(b).flatMap((row) => [row, 2, row - b, 0]),
        [b, 2, 2],
        "int64",
      );
      const picked = g.op("Gather", [reshape(g, x, 3 * b, 1), range(b).flatMap((row) => [3 * row + 1, 3 * row])]);
      return [reshape(g, picked, b, 2), g.op("ScatterND", [x, tuples, g.op("Exp", [g.op("GatherND", [x, tuples])])])];
    },
  ],
  "an output that is only tiled": (b) => [
    { x: [b, 3] },
    (g, { x }) => [x, g.op("Expand", [w(1, 2), [b, 2]]), g.op("Relu", [w(5)])],
  ],
  branches: (b) => [
    { x: [b, 2, 3], flag: [] },
    (g, { x, flag }) =>
      [0, 9].map((limit) =>
        choose(
          g,
          g.op("Less", [g.op("Abs", [flag]), limit]),
          [x],
          (h, [y]) => reshape(h, y, b, 6),
          (h) => h.op("Relu", [tiled(b, 6)]),
        ),
      ),
  ],
  "a loop whose state starts as a constant": (b) => [
    { x: [b, 2, 3] },
    (g, { x }) =>
      loop(
        g,
        { trips: g.constant(Tensor.scalar(3, "int64")), state: [g.constant(tiled(b, 6))], captures: [x] },
        (h, [, goesOn, sum], [y]) => {
          const next = h.op("Tanh", [h.op("Add", [sum, reshape(h, y, b, 6)])]);
          return [goesOn, next, h.op("Neg", [sum])];
        },
      ),
  ],
  "a scan": (b) => [
    { x: [b, 4, 3] },
    (g, { x }) =>
      scan(g, { state: [g.constant(tiled(b, 3))], scanned: [x], scan_input_axes: [1] }, (h, [sum, item]) => [
        h.op("Add", [sum, item]),
        reshape(h, sum, b, 1, 3),
      ]),
  ],
  "a list": (b) => [
    { x: [b, 4, 3] },
    (g, { x }) => {
      const items = g.op("SplitToSequence", [x], { axis: 1, keepdims: 0 });
      const more = g.op("SequenceInsert", [items, tiled(b, 3)]);
      return [g.op("ConcatFromSequence", [more], { axis: 0, new_axis: 1 }), g.op("SequenceAt", [more, 1])];
    },
  ],
};

describe.each([1, 2])("from a batch of %i", (rows) => {
  test.each(Object.keys(ANY_BATCH))("%s", async (name) => {
    const [inputs, build, options] = ANY_BATCH[name](rows);
    await batched(buildModel(inputs, build), { rows, options });
  });
});

const ONE_ROW = {
  "a Transpose that an optimiser made a Reshape": [{ x: [1, 4, 3] }, (g, { x }) => lstm(g, reshape(g, x, 4, 1, 3))[1]],
  "an Unsqueeze on the wrong side of the batch": [
    { x: [1, 4, 4] },
    (g, { x }) => g.op("Conv", [g.op("Unsqueeze", [x, [0]]), w(2, 1, 3, 3)]),
  ],
  "code for one sample": [
    { x: [1, 4, 3] },
    (g, { x }) => {
      const sample = g.op("Gather", [x, 0]);
      const mixed = g.op("MatMul", [g.op("Softmax", [g.op("MatMul", [sample, transpose(g, sample, 1, 0)])]), sample]);
      const total = g.op("ReduceSum", [mixed], { keepdims: 0 });
      return [g.op("Div", [mixed, g.op("Add", [g.op("Mul", [total, total]), 1])]), total];
    },
  ],
  "a mask that is broadcast over heads": [
    { x: [1, 2, 3], mask: [1, 3] },
    (g, { x, mask }) => g.op("Add", [reshape(g, x, 2, 3), mask]),
  ],
  "a row that is expanded": [{ x: [1, 3] }, (g, { x }) => g.op("Mul", [g.op("Expand", [x, [4, 3]]), w(4, 3)])],
  "a token picked from each row": [
    { x: [1, 3, 2], at: ints(1) },
    (g, { x, at }) => [
      g.op("Gather", [reshape(g, x, 3, 2), g.op("Sub", [at, 3])]),
      g.op("Gather", [w(2, 3), g.op("Squeeze", [at])], { axis: 1 }),
    ],
  ],
  "tuples of indices that differ from row to row": [
    { x: [1, 3], at: ints(1, 1, 1) },
    (g, { x, at }) => {
      const tuples = g.op("Concat", [g.op("Mul", [at, 0]), at], { axis: 2 });
      return g.op("ScatterND", [x, tuples, g.op("Exp", [g.op("GatherND", [x, tuples])])]);
    },
  ],
  "tuples of indices into a row without its axis": [
    { x: [1, 3], at: ints(1, 1) },
    (g, { x, at }) =>
      g.op("ScatterND", [reshape(g, x, 3), at, g.op("Neg", [g.op("GatherND", [reshape(g, x, 3), at])])]),
  ],
};

test.each(Object.keys(ONE_ROW))("a batch of one row is followed through %s", async (name) => {
  await batched(buildModel(...ONE_ROW[name]));
});

test("a batch of one row is followed through any chain of reshapes, transpositions and ops along an axis", async () => {
  const SHAPES = [[24], [4, 6], [6, 1, 4], [1, 2, 12], [3, 2, 4, 1], [2, 2, 1, 6], [1, 1, 3, 8]];
  const step = fc.tuple(
    fc.constantFrom(...SHAPES),
    fc.nat(3),
    fc.constantFrom("Softmax", "Transpose", "Add", "Square"),
  );
  const property = fc.asyncProperty(fc.array(step, { minLength: 1, maxLength: 4 }), async (steps) => {
    const apply = (g, x, [shape, pick, type]) => {
      const y = reshape(g, x, ...shape);
      const long = range(shape.length).filter((axis) => shape[axis] > 1);
      if (type === "Softmax") return g.op(type, [y], { axis: long[pick % long.length] });
      if (type === "Square") return g.op("Mul", [y, reshape(g, g.op("Transpose", [y]), ...shape)]);
      return type === "Add" ? g.op(type, [y, w(...shape.slice(pick % shape.length))]) : g.op(type, [y]);
    };
    await batched(buildModel({ x: [1, 24] }, (g, { x }) => steps.reduce((y, next) => apply(g, y, next), x)));
  });
  await fc.assert(property, { numRuns: 30, seed: 17 });
});

test("a batch that is merged with heads needs no new Transpose, and the declarations name it", async () => {
  const [inputs, build, options] = ANY_BATCH["a batch merged with heads"](1);
  const source = buildModel(inputs, build);
  const { model } = await batched(source, { options });
  const nodesOf = (graph) =>
    typesIn(graph)
      .filter((type) => type !== "Initializer")
      .sort();
  expect(nodesOf(model)).toEqual(nodesOf(source));
  expect(declared([...model.inputs, ...model.outputs])).toEqual([
    [4, "N", 6],
    ["N", 4],
    [4, "N", 2],
  ]);
});

test.each([7, 9, 11])("the repairs are written in opset %i", async (opset) => {
  const build = (g, { x }) => {
    const joined = g.op("Concat", [w(1, 1, 2), g.op("Slice", [x], { starts: [0, 0], ends: [1, 2] })], { axis: 1 });
    return g.op("Softmax", [g.op("Squeeze", [reshape(g, joined, 1, 6)])], { axis: 0 });
  };
  await batched(buildModel({ x: [1, 3, 2] }, build, { opset }));
});

test("an axis that is declared dynamic, but works at one size, is what lint says to repair", async () => {
  const source = buildModel({ x: ["batch", 2, 3] }, (g, { x }) => reshape(g, x, 4, 6));
  const isBaked = async (model) => (await lint(model)).some(({ rule }) => rule === "baked-axis");
  expect(await isBaked(source)).toBe(true);
  expect(await isBaked((await batched(source, { rows: 4 })).model)).toBe(false);
});

test("an input that is fixed at one row beside a dynamic batch gets the batch too", async () => {
  const source = buildModel({ x: [5, "batch", 3], h: [1, 1, 2] }, (g, { x, h }) => lstm(g, x, h));
  expect((await batched(source)).report.inputs).toEqual({ x: 1, h: 1 });
});

test("two axes with one name may still differ in size", async () => {
  const build = (g, { x, y }) => [x, y].map((tokens) => reshape(g, tokens, 1, -1, 2, 2));
  const source = buildModel({ x: [1, "T", 4], y: [1, "T", 4] }, build);
  for (const { outlet } of source.inputs) source.outlet(outlet).given = undefined;
  const { model } = await withDynamicBatch(source, "N");
  expect(interpret(model, [w(2, 3, 4), w(2, 5, 4)]).map(({ shape }) => shape[1])).toEqual([3, 5]);
});

test("a batch that is dynamic already only gets the name", async () => {
  const source = buildModel({ x: ["batch", 2, 3] }, (g, { x }) =>
    g.op("Reshape", [g.op("Relu", [x]), g.op("Shape", [x])]),
  );
  const { model } = await batched(source);
  expect(typesIn(model)).toEqual(typesIn(source));
  expect(declared(model.inputs)).toEqual([["N", 2, 3]]);
});

test("a function is copied only where it needs a repair", async () => {
  const local = (name, nodes) => ({
    name,
    domain: "local",
    inputs: ["a"],
    outputs: ["b"],
    opsets: { "ai.onnx": 17 },
    nodes,
  });
  const node = (op, inputs, output, more) => ({ op, inputs, outputs: [output], ...more });
  const graph = {
    version: 1,
    opsets: { "ai.onnx": 17, local: 1 },
    functions: [
      local("Flat", [
        node("Constant", [], "to", { attributes: { value_ints: [1, 6] } }),
        node("Reshape", ["a", "to"], "b"),
      ]),
      local("Act", [node("Relu", ["a"], "b")]),
    ],
    graph: {
      inputs: [{ name: "x", type: "float32[1, 2, 3]" }],
      outputs: [{ name: "y" }],
      nodes: [node("Act", ["x"], "r", { domain: "local" }), node("Flat", ["r"], "y", { domain: "local" })],
    },
  };
  const { model } = await batched((await load(new TextEncoder().encode(JSON.stringify(graph)))).analyse());
  expect(model.functions.map(({ name }) => name)).toEqual(["Act", "Flat_batched"]);
});

test("each row draws random numbers of its own", async () => {
  const source = buildModel({ x: [1, 3] }, (g, { x }) => g.op("Add", [x, g.op("RandomNormal", [], { shape: [1, 3] })]));
  const { model } = await withDynamicBatch(source, "N");
  const [noise] = interpret(model, [Tensor.zeros([2, 3], "float32")]);
  expect(new Set(noise.data).size).toBe(6);
});

test("each row draws its own numbers in functions that are given no rows", async () => {
  const local = (name, node) => ({
    name,
    domain: "local",
    inputs: ["omitted"],
    outputs: ["noise"],
    opsets: { "ai.onnx": 17, local: 1 },
    nodes: [{ ...node, inputs: [], outputs: ["noise"] }],
  });
  const graph = {
    version: 1,
    opsets: { "ai.onnx": 17, local: 1 },
    functions: [
      local("Inner", { op: "RandomNormal", attributes: { shape: [1, 3] } }),
      local("Outer", { op: "Inner", domain: "local" }),
    ],
    graph: {
      inputs: [{ name: "x", type: "float32[1, 3]" }],
      outputs: [{ name: "y" }],
      nodes: [
        { op: "Outer", domain: "local", inputs: [], outputs: ["r"] },
        { op: "Add", inputs: ["x", "r"], outputs: ["y"] },
      ],
    },
  };
  const { model, report } = await withDynamicBatch(await load(new TextEncoder().encode(JSON.stringify(graph))), "N");
  expect(new Set(interpret(model, [Tensor.zeros([2, 3], "float32")])[0].data).size).toBe(6);
  expect(report.unchecked).toMatch(/is random/);
});

describe("a batch that only looks dynamic is repaired, though a run on a few rows shows no fault", () => {
  test.each([
    ["a random output", (g, { x }) => reshape(g, g.op("RandomNormalLike", [x]), 1, -1)],
    ["a Slice of the first rows", (g, { x }) => g.op("Slice", [x, [0], [4], [0]])],
    [
      "a branch that is seldom taken",
      (g, { x, gain }) =>
        choose(
          g,
          g.op("Less", [gain, g.op("Cast", [-1000], { to: 1 })]),
          [x],
          (inner, [y]) => reshape(inner, y, 1, -1),
          (inner, [y]) => inner.op("Relu", [y]),
        ),
    ],
  ])("%s", async (_, build) => {
    const { model } = await withDynamicBatch(buildModel({ x: ["batch", 3], gain: [] }, build), "N");
    expect(interpret(model, [w(6, 3), Tensor.from([-2000], [], "float32")])[0].shape).toEqual([6, 3]);
  });
});

test("an input whose size equals the batch's by chance is shared", async () => {
  const source = buildModel({ x: [3, 3], bias: [3] }, (g, { x, bias }) => g.op("Add", [x, bias]));
  expect((await batched(source, { rows: 3 })).report.inputs).toEqual({ x: 0, bias: null });
});

test("a Squeeze without axes keeps the axis of a single row", async () => {
  const source = buildModel({ x: [2, 1, 3] }, (g, { x }) => g.op("Squeeze", [x]));
  const { model } = await batched(source, { rows: 2 });
  expect(interpret(model, [w(1, 1, 3)])[0].shape).toEqual([1, 3]);
});

const MIXING = [
  ["Softmax", 1, (g, { x }) => g.op("Softmax", [reshape(g, x, 1, 3)], { axis: 0 }), /needs the whole of axis 0/],
  ["ReduceMean", 1, (g, { x }) => g.op("Sub", [x, g.op("ReduceMean", [x])]), /mixes the rows/],
  ["DynamicQuantizeLinear", 1, (g, { x }) => g.ops("DynamicQuantizeLinear", [x], {}, 3), /may mix the rows/],
  ["MatMul", 2, (g, { x }) => g.op("MatMul", [x, transpose(g, x, 1, 0)]), /mixes the rows/],
  ["Reshape", 2, (g, { x }) => reshape(g, x, 3, 2), /splits the rows/],
  ["Gather", 2, (g, { x }) => g.op("Gather", [x, [1, 0]]), /mixes the rows/],
  ["Add", 2, (g, { x }) => g.op("Add", [x, w(2, 3)]), /2 rows are not known to be equal/],
  ["Add", 2, (g, { x }) => g.op("Add", [reshape(g, x, 6), reshape(g, transpose(g, x, 1, 0), 6)]), /mixes the rows/],
  [
    "If",
    1,
    (g, { x }) =>
      choose(
        g,
        g.op("Less", [g.op("ReduceSum", [x, [1]]), 0]),
        [x],
        (h, [y]) => h.op("Neg", [y]),
        (h, [y]) => h.op("Abs", [y]),
      ),
    /its condition.*may differ from row to row/,
  ],
];

test.each(MIXING)("%s on a batch of %i is refused by name", async (type, rows, build, reason) => {
  const error = await withDynamicBatch(buildModel({ x: [rows, 3] }, build), "N").catch((thrown) => thrown);
  expect(error.name).toBe("UnsupportedError");
  expect(error.message).toMatch(new RegExp(`node "n_${type}\\d*" \\(${type}\\)`));
  expect(error.message).toMatch(reason);
});

test.each([
  ["4", {}, /needs a name/],
  ["T", {}, /"x" has another axis called "T"/],
  ["N", { axes: { z: 0 } }, /no input "z"/],
  ["N", { axes: { x: 2 } }, /no axis 2/],
  ["N", { axes: { x: 0, y: 0 } }, /must have one size.*1 in "x", 2 in "y"/],
  ["N", { axes: { x: null, y: null } }, /no input of the model has an axis for the batch/],
  ["N", { axis: 0 }, /axis/],
])("the name %s with %j is an error", async (name, options, message) => {
  const source = buildModel({ x: [1, "T"], y: [2, 1] }, (g, { x, y }) => g.op("Add", [x, y]));
  await expect(withDynamicBatch(source, name, options)).rejects.toThrow(message);
});

test("an input can be named as one that all rows share", async () => {
  const source = buildModel({ x: [1, 3], bias: [1, 3] }, (g, { x, bias }) => g.op("Add", [x, bias]));
  const { model } = await batched(source, { options: { axes: { bias: null } } });
  expect(declared(model.inputs)).toEqual([
    ["N", 3],
    [1, 3],
  ]);
});

test("the check notices rows that meet", async () => {
  const [baked, open] = [1, "N"].map((rows) => buildModel({ x: [rows, 3] }, (g, { x }) => g.op("CumSum", [x, 0])));
  const ports = { baked: 1, inputs: new Map([["x", 0]]), outputs: [{ axis: 0, outer: 1, inner: 1 }] };
  expect(await checkRows(baked, open, ports)).toEqual({
    status: "different",
    reason: `a row's "y0" changes with the other rows`,
  });
});
