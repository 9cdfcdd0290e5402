import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { optimize } from "../../passes/optimize.ts";
import { load } from "../../src/formats/load.ts";
import { toOnnx } from "../../src/formats/save.ts";
import { Fact } from "../../src/graph/fact.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { float16 } from "../../src/quantize/float16/index.ts";
import { Network } from "../../src/quantize/float16/min-cut.ts";
import { quantize } from "../../src/quantize/quantize.ts";
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { choose, loop, scan } from "../support/control.js";
import { buildModel } from "../support/graphs.js";
import { seededTensor } from "../support/tensors.js";
import { applyForm, decibelsOf, nodesOfType, opTypes, storedWeights } from "./written.js";

const WIDTH = 48;
const ROWS = [4, WIDTH];

const weight = (seed, size = 0.2) => seededTensor([WIDTH, WIDTH], { seed, low: -size, high: size });
const dense = (g, x, seed = 1, size = undefined) => g.op("MatMul", [x, weight(seed, size)]);
const rows = (size = 2, seed = 9) => seededTensor(ROWS, { seed, low: -size, high: size });
const between = (middle) => buildModel({ x: ROWS }, (g, { x }) => dense(g, middle(g, dense(g, x)), 2));
const convert = (model, options) => applyForm(float16, model, options);
const typesOf = (model, type) => nodesOfType(model, type).map(({ outputs }) => outputs[0].fact.dtype);
const portTypes = ({ inputs, outputs }) => [...inputs, ...outputs].map(({ type }) => type.dtype);

/** The interpreter rounds after each node, as a GPU does. */
async function expectClose(source, inputs, options) {
  const result = await convert(source, options);
  expect(typesOf(result.model, "MatMul")).toContain("float16");
  expect(decibelsOf(result.model, source, inputs)).toBeGreaterThan(50);
  return result;
}

describe("Casts", () => {
  test("stand next to the first and the last product, and nowhere between", async () => {
    const source = buildModel({ x: ROWS }, (g, { x }) => {
      const hidden = g.op("Relu", [g.op("Add", [dense(g, g.op("Mul", [x, 0.5])), 0.1])]);
      return g.op("Softmax", [dense(g, hidden, 2)]);
    });
    const { model, layers } = await expectClose(source, [rows()]);
    expect(opTypes(model)).toEqual(["Mul", "Cast", "MatMul", "Add", "Relu", "MatMul", "Cast", "Softmax"]);
    expect(portTypes(model)).toEqual(["float32", "float32"]);
    expect(layers.map(({ savedBytes }) => savedBytes)).toEqual([2 * WIDTH ** 2, 2 * WIDTH ** 2]);
  });

  test("are as few as can be: one before a Split, and one for all readers", async () => {
    const source = buildModel({ x: [8, WIDTH] }, (g, { x }) => {
      const [a, b] = g.ops("Split", [x], { num_outputs: 2 }, 2);
      return g.op("Sum", [dense(g, a), dense(g, a, 2), dense(g, b, 3)]);
    });
    const { model } = await expectClose(source, [seededTensor([8, WIDTH])]);
    expect(nodesOfType(model, "Cast")).toHaveLength(2);
  });

  test("that the model has are reused", async () => {
    const inputs = { bytes: Fact.tensor("uint8", ROWS), halves: Fact.tensor("float16", ROWS) };
    const source = buildModel(inputs, (g, given) =>
      Object.values(given).map((x) =>
        g.op("Cast", [dense(g, g.op("Cast", [x], { to: "float32" }))], { to: "float16" }),
      ),
    );
    const { model } = await convert(source);
    expect(opTypes(model)).toEqual(["Cast", "MatMul", "MatMul"]);
  });

  test("the cut is the cheapest of all", () => {
    const edge = fc.tuple(fc.nat(5), fc.nat(5), fc.integer({ min: 1, max: 3 }));
    const property = fc.property(fc.array(edge, { maxLength: 16 }), (edges) => {
      const network = new Network();
      for (const _ of range(6)) network.addVertex();
      for (const [from, to, capacity] of edges) network.addEdge(from, to, capacity);
      const cost = (side) => edges.reduce((sum, [from, to, size]) => sum + (side[from] && !side[to] ? size : 0), 0);
      const sides = range(16).map((bits) => [true, false, ...range(4).map((bit) => Boolean((bits >> bit) & 1))]);
      const cut = network.cut(0, 1);
      expect([cut[0], cut[1], cost(cut)]).toEqual([true, false, Math.min(...sides.map(cost))]);
    });
    fc.assert(property, { seed: 1 });
  });

  test("a Transpose of the batch axes is kept apart from its MatMul, for onnxruntime's sake", async () => {
    const source = buildModel({ x: [2, 3, WIDTH] }, (g, { x }) =>
      dense(g, g.op("Transpose", [dense(g, x)], { perm: [1, 0, 2] }), 2),
    );
    const { model } = await expectClose(source, [seededTensor([2, 3, WIDTH])]);
    expect(opTypes(model)).toEqual(["Cast", "MatMul", "Transpose", "Concat", "MatMul", "Cast"]);
    expect(opTypes(optimize(model).model)).toEqual(opTypes(model));
  });
});

describe("what stays float32", () => {
  const attend = (g, x, mask) => dense(g, g.op("Softmax", [g.op("Add", [dense(g, x), mask])]), 2);
  const padded = (value) =>
    Tensor.from(
      range(4 * WIDTH).map((at) => (at < WIDTH || at % 3 === 0 ? value : 0)),
      ROWS,
    );

  test.each([-1e9, -3.4028234e38])("a mask of %d, even where it covers a whole row", async (lowest) => {
    const source = buildModel({ x: ROWS, hidden: Fact.tensor("bool", ROWS) }, (g, { x, hidden }) =>
      attend(g, x, g.op("Where", [hidden, Tensor.scalar(lowest), Tensor.scalar(0)])),
    );
    const samples = [[rows(), padded(0).cast("bool")]];
    const { model, notes } = await expectClose(source, [rows(), padded(1).cast("bool")], { samples });
    expect(typesOf(model, "MatMul")).toEqual(["float16", "float16"]);
    expect(notes).toMatch(/3 nodes, such as .*Where.*, stay float32 because of masks/);
  });

  test("a mask that is an input, though no sample has padding", async () => {
    const source = buildModel({ x: ROWS, mask: ROWS }, (g, { x, mask }) => attend(g, x, mask));
    const options = { samples: [[rows(), padded(0)]], convertIo: true };
    const { model, notes } = await expectClose(source, [rows(), padded(-1e9)], options);
    expect(portTypes(model)).toEqual(["float16", "float32", "float16"]);
    expect(notes).toContain('the input "mask" stays float32');
  });

  test.each([
    ["large", 400],
    ["small", 0.002],
  ])("a normalisation that is spelt out, on %s values that no sample has", async (_, size) => {
    for (const divide of [(g, x, r) => g.op("Div", [x, r]), (g, x, r) => g.op("Mul", [x, g.op("Reciprocal", [r])])]) {
      const source = between((g, x) => {
        const meanSquare = g.op("ReduceMean", [g.op("Pow", [x, 2])], { axes: [-1] });
        return divide(g, x, g.op("Sqrt", [g.op("Add", [meanSquare, 1e-12])]));
      });
      const { model } = await expectClose(source, [rows(size)], { samples: [[rows()]] });
      expect(typesOf(model, "MatMul")).toEqual(["float16", "float16"]);
      expect(nodesOfType(model, "Cast")).toHaveLength(4);
    }
  });

  test("rotary angles, at positions far beyond the samples'", async () => {
    const source = buildModel({ x: ROWS, at: Fact.tensor("int64", [4, 1]) }, (g, { x, at }) => {
      const angles = g.op("MatMul", [g.op("Cast", [at], { to: "float32" }), seededTensor([1, WIDTH])]);
      return dense(g, g.op("Mul", [dense(g, x), g.op("Cos", [angles])]), 2);
    });
    const at = (...positions) => Tensor.from(positions, [4, 1], "int64");
    await expectClose(source, [rows(), at(2049, 4097, 30001, 100003)], { samples: [[rows(), at(0, 0, 1, 1)]] });
  });

  test("arithmetic on sizes, and a sum over an axis of any length", async () => {
    const source = buildModel({ x: ["n", 8] }, (g, { x }) => {
      const count = g.op("Cast", [g.op("Shape", [x], { end: 1 })], { to: "float32" });
      const hidden = g.op("Abs", [g.op("MatMul", [x, seededTensor([8, 8])])]);
      return g.op("MatMul", [g.op("Div", [g.op("ReduceSum", [hidden], { axes: [0] }), count]), seededTensor([8, 8])]);
    });
    await expectClose(source, [seededTensor([3001, 8], { low: 20, high: 40 })], { samples: [[seededTensor([2, 8])]] });
  });

  test("what reaches a discontinuous op, back to the last learned layer", async () => {
    const source = between((g, x) => g.op("Floor", [g.op("Add", [g.op("Tanh", [x]), 1000])]));
    const { model } = await convert(source);
    expect(["Tanh", "Add", "Floor"].flatMap((type) => typesOf(model, type))).toEqual(range(3).map(() => "float32"));
    expect(typesOf(model, "MatMul")).toEqual(["float16", "float16"]);
  });

  test("the scales of a Resize, whose data is float16", async () => {
    const source = between((g, x) => g.op("Resize", [x, undefined, Tensor.from([1.7501, 1])]));
    const { model } = await expectClose(source, [rows()]);
    expect(nodesOfType(model, "Resize")[0].inputs.map((at) => at && model.fact(at).dtype)).toEqual([
      "float16",
      undefined,
      "float32",
    ]);
  });

  test.each([
    ["great", 3000],
    ["tiny", 1e-5],
  ])("a tensor that is measured as too %s, while its layers' weights still take two bytes", async (_, factor) => {
    const source = buildModel({ x: ROWS }, (g, { x }) => {
      const scaled = dense(g, g.op("Mul", [g.op("Mul", [dense(g, x), factor ** 0.5]), factor ** 0.5]), 2, 1);
      return g.op("Relu", [scaled]);
    });
    const { model, notes } = await expectClose(source, [rows(8)], { samples: [[rows(3)]] });
    expect(typesOf(model, "MatMul")).toEqual(["float16", "float32"]);
    expect(storedWeights(model).map(({ dtype }) => dtype)).toEqual(["float16", "float16"]);
    expect(notes).toContain("measured ranges");
    expect(storedWeights(optimize(model).model).map(({ dtype }) => dtype)).toEqual(["float16", "float16"]);
  });

  test("a square, unless real samples show that it fits", async () => {
    const source = between((g, x) => g.op("Mul", [x, x]));
    const typeWith = async (isMadeUp) =>
      typesOf((await convert(source, { samples: [[rows()]], isMadeUp })).model, "Mul");
    expect([await typeWith(true), await typeWith(false)]).toEqual([["float32"], ["float16"]]);
  });

  test.each([1e6, 1e-7])("a weight of size %d", async (size) => {
    const source = buildModel({ x: ROWS }, (g, { x }) => dense(g, dense(g, x), 2, size));
    const { model } = await expectClose(source, [rows()]);
    expect(
      storedWeights(model)
        .map(({ dtype }) => dtype)
        .sort(),
    ).toEqual(["float16", "float32"]);
  });

  test("random numbers", async () => {
    const { model } = await convert(between((g, x) => g.op("RandomNormalLike", [x], { seed: 1 })));
    expect(typesOf(model, "RandomNormalLike")).toEqual(["float32"]);
  });

  test("a layer that is left out, with its weight exactly as it was, though another layer shares it", async () => {
    const source = buildModel({ x: ROWS }, (g, { x }) => {
      const shared = g.constant(weight(1));
      return [g.op("MatMul", [x, shared]), g.op("MatMul", [x, g.op("Transpose", [shared])])];
    });
    const { layers, write } = await convert(source);
    const model = await write([layers[0]]);
    expect(typesOf(model, "MatMul")).toEqual(["float16", "float32"]);
    expect(storedWeights(model)).toHaveLength(1);
    expect(interpret(model, [rows()])[1].data).toEqual(interpret(source, [rows()])[1].data);
    expect(opTypes(await write([]))).toEqual(opTypes(source));
  });
});

describe("types that attributes and bodies carry", () => {
  test("ConstantOfShape and sequences follow their readers", async () => {
    const source = between((g, x) => {
      const filled = g.op("ConstantOfShape", [g.op("Shape", [x])], { value: Tensor.from([0.3]) });
      const list = [x, filled].reduce(
        (items, item) => g.op("SequenceInsert", [items, item]),
        g.op("SequenceEmpty", []),
      );
      return g.op("ConcatFromSequence", [list], { axis: 0 });
    });
    const { model } = await expectClose(source, [rows()]);
    expect(nodesOfType(model, "Cast")).toHaveLength(2);
  });

  test("both branches of an If read one Cast and one weight", async () => {
    const source = buildModel({ x: ROWS, c: Fact.tensor("bool", []) }, (g, { x, c }) => {
      const product = (inner, captured) => inner.op("MatMul", captured);
      const negated = (inner, captured) => inner.op("Neg", [product(inner, captured)]);
      return dense(g, choose(g, c, [x, g.constant(weight(1))], product, negated), 2);
    });
    for (const c of [true, false]) {
      const { model } = await expectClose(source, [rows(), Tensor.scalar(c)]);
      expect([nodesOfType(model, "Cast").length, storedWeights(model).length]).toEqual([2, 2]);
    }
  });

  test("a state that goes through a product is float16, and a total is not", async () => {
    const source = buildModel({ x: ROWS }, (g, { x }) => {
      const state = [dense(g, x), g.constant(Tensor.from([4096]))];
      const trips = g.constant(Tensor.scalar(3, "int64"));
      const [last, total] = loop(
        g,
        { trips, state, captures: [g.constant(weight(2))] },
        (inner, [, on, h, sum], [w]) => {
          const next = inner.op("Tanh", [inner.op("MatMul", [h, w])]);
          return [on, next, inner.op("Add", [sum, Tensor.scalar(1)])];
        },
      );
      return [dense(g, last, 3), total];
    });
    const { model, notes } = await expectClose(source, [rows()], { convertIo: true });
    const { outputs } = nodesOfType(model, "Loop")[0];
    expect(outputs.map(({ fact }) => fact.dtype)).toEqual(["float16", "float32"]);
    // The output rounds 4,099 once. A total in float16 would have stayed at 4,096.
    expect(interpret(model, [rows().cast("float16")])[1].get()).toBe(4100);
    expect(notes).toContain("totals that a loop carries");
  });

  test("a Scan's slices are converted as a whole", async () => {
    const source = buildModel({ x: ROWS }, (g, { x }) =>
      scan(g, { scanned: [dense(g, x)] }, (inner, [row]) => [dense(inner, row, 2)]).map((y) => dense(g, y, 3)),
    );
    expect(nodesOfType((await expectClose(source, [rows()])).model, "Cast")).toHaveLength(2);
  });
});

describe("weights", () => {
  test("are rounded so that their errors cancel on the mean input, and zeros stay zeros", async () => {
    const pruned = Tensor.from(
      Array.from(seededTensor([4, 32, 3, 3]).numbers(), (x, at) => (at % 5 ? x : 0)),
      [4, 32, 3, 3],
    );
    const source = buildModel({ x: [1, 64, 3, 3] }, (g, { x }) => g.op("Conv", [x, pruned], { group: 2 }));
    const x = Tensor.from(
      range(576).map((at) => 1 + (Math.floor(at / 9) % 7)),
      [1, 64, 3, 3],
    );
    async function biasWith(samples) {
      const rounded = storedWeights((await convert(source, { samples })).model)[0]
        .tensor()
        .numbers();
      expect(rounded.filter((_, at) => at % 5 === 0).every((value) => value === 0)).toBe(true);
      const error = (at) => (rounded[at] - pruned.data[at]) * x.data[288 * Math.floor(at / 576) + (at % 288)];
      return Math.hypot(...range(4).map((m) => range(288).reduce((sum, k) => sum + error(288 * m + k), 0)));
    }
    expect(await biasWith([[x]])).toBeLessThan((await biasWith([])) / 5);
  });

  test("without samples each is the nearest float16", async () => {
    const values = [...seededTensor([250]).numbers(), 2049, 2051, 3e-8, 5e-5, -1e-9, Number.NEGATIVE_INFINITY];
    const matrix = Tensor.from(values, [16, 16]);
    const { model } = await convert(buildModel({ x: [1, 16] }, (g, { x }) => g.op("MatMul", [x, matrix])));
    expect(storedWeights(model)[0].tensor().data).toEqual(matrix.cast("float16").data);
  });
});

test("quantize converts a trained model, with its inputs and outputs if asked", async () => {
  const source = await load("fixtures/digits/model.onnx");
  const { model, report } = await quantize(source, { to: "float16", input: ["fixtures/digits"], convertIo: true });
  expect(portTypes(await load(toOnnx(model)))).toEqual(["float16", "float16"]);
  expect(report.outputs[0].decibels).toBeGreaterThan(50);
  expect(report.weightBytes.after).toBeLessThan(0.51 * report.weightBytes.before);
});
