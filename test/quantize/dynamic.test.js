import { describe, expect, test } from "vitest";
import { optimize } from "../../passes/optimize.ts";
import { load } from "../../src/formats/load.ts";
import { toOnnx } from "../../src/formats/save.ts";
import { Fact } from "../../src/graph/fact.ts";
import { dynamicInt8 } from "../../src/quantize/dynamic/index.ts";
import { quantize } from "../../src/quantize/quantize.ts";
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { choose } from "../support/control.js";
import { buildModel } from "../support/graphs.js";
import { seededTensor } from "../support/tensors.js";
import { applyForm, decibelsOf, nodesOfType, opTypes, storedWeights } from "./written.js";

const convert = (model, options) => applyForm(dynamicInt8, model, options);
const small = (shape, seed) => seededTensor(shape, { seed, low: -0.2, high: 0.2 });
const weightTypes = (model) => storedWeights(model).map(({ dtype }) => dtype);
const withValues = (tensor, change) => Tensor.from(Array.from(tensor.numbers(), change), tensor.shape);
const product = (matrix) => buildModel({ x: ["n", matrix.shape[0]] }, (g, { x }) => g.op("MatMul", [x, matrix]));

/** The optimiser must leave the weights as they are, too. */
async function expectClose(source, inputs, options) {
  const result = await convert(source, options);
  expect(decibelsOf(result.model, source, inputs)).toBeGreaterThan(33);
  expect(weightTypes(optimize(result.model).model)).toEqual(weightTypes(result.model));
  return result;
}

describe("products", () => {
  const x = seededTensor([5, 41]);

  test("are written in the pattern that onnxruntime fuses, with one quantiser for each tensor", async () => {
    const source = buildModel({ x: ["n", 41] }, (g, { x }) =>
      [1, 2].map((seed) => g.op("MatMul", [x, small([41, 32 + seed], seed)])),
    );
    const { model, layers } = await expectClose(source, [x]);
    const pattern = ["MatMulInteger", "Mul", "Cast", "Mul"];
    expect(opTypes(model)).toEqual(["DynamicQuantizeLinear", ...pattern, ...pattern]);
    expect(nodesOfType(model, "MatMulInteger").map(({ name }) => name)).toEqual(layers.map(({ node }) => node.name));
  });

  test.each([{ transB: 1 }, { transA: 1, alpha: -0.5, beta: 2 }, { transA: 1, transB: 1, beta: 0 }])(
    "Gemm with %o",
    async (attributes) => {
      const a = attributes.transA ? x.transpose([1, 0]).copy() : x;
      const b = small(attributes.transB ? [33, 41] : [41, 33]);
      const source = buildModel({ a: a.shape }, (g, { a }) => g.op("Gemm", [a, b, seededTensor([33])], attributes));
      expect(weightTypes((await expectClose(source, [a], { samples: [[a]] })).model)).toEqual(["int8"]);
    },
  );

  test("no two neighbours along the sum can saturate 16 bits, even where they make up for other errors", async () => {
    const matrix = withValues(small([41, 64]), (value, at) => (at % 2 ? 0.2 - Math.abs(value) / 200 : value));
    const positive = seededTensor([5, 41], { low: 3, high: 4 });
    const { model } = await expectClose(product(matrix), [positive], { samples: [[positive]] });
    const bytes = storedWeights(model)[0].tensor();
    const sums = range(20).flatMap((pair) => range(64).map((j) => bytes.get(2 * pair, j) + bytes.get(2 * pair + 1, j)));
    expect(Math.max(...sums.map(Math.abs))).toBe(128);
  });

  test("each channel has its own scale, and may be all zeros", async () => {
    const matrix = withValues(small([41, 32]), (value, at) => value * [0, 1e-9, 1e9][(at % 32) % 3]);
    const source = buildModel({ x: [5, 41] }, (g, { x }) =>
      g.op("Mul", [g.op("MatMul", [x, matrix]), Tensor.from(range(32).map((j) => [1, 1e9, 1e-9][j % 3]))]),
    );
    expect(decibelsOf((await convert(source)).model, source, [x])).toBeGreaterThan(33);
  });

  test("a narrow head, a stack of matrices and a weight on the left compute in floats", async () => {
    const source = buildModel({ x: [5, 41] }, (g, { x }) => {
      const hidden = g.op("MatMul", [x, small([41, 64])]);
      const products = [
        [hidden, small([64, 10])],
        [hidden, small([2, 64, 8])],
        [small([100, 5]), hidden],
      ];
      return products.map((operands) => g.op("MatMul", operands));
    });
    const { model } = await expectClose(source, [x]);
    expect([nodesOfType(model, "MatMulInteger").length, nodesOfType(model, "MatMul").length]).toEqual([1, 3]);
    expect(weightTypes(model)).toEqual(["int8", "int8", "int8", "int8"]);
  });

  test("the branches of an If share a captured weight and a quantiser", async () => {
    const source = buildModel({ x: [5, 41], c: Fact.tensor("bool", []) }, (g, { x, c }) => {
      const plain = (inner, captured) => inner.op("MatMul", captured);
      return choose(g, c, [x, g.constant(small([41, 32]))], plain, (inner, both) =>
        inner.op("Abs", [plain(inner, both)]),
      );
    });
    const { model } = await expectClose(source, [x, Tensor.scalar(false)]);
    expect([nodesOfType(model, "DynamicQuantizeLinear").length, ...weightTypes(model)]).toEqual([1, "int8"]);
  });

  test.each([
    ["an infinity", withValues(small([41, 32]), (value, at) => (at === 7 ? Number.POSITIVE_INFINITY : value))],
    ["only tiny numbers", withValues(small([41, 32]), (value) => value * 1e-25)],
  ])("a weight with %s is declined", async (_, matrix) => {
    const { layers, notes } = await convert(product(matrix));
    expect([layers, notes]).toEqual([[], expect.stringContaining("no scale fits")]);
  });

  test("so is a matrix of counts before a comparison, and a model in another type", async () => {
    const counts = withValues(small([41, 32]), (_, at) => at % 3);
    const compared = buildModel({ x: [5, 41] }, (g, { x }) => g.op("Equal", [g.op("MatMul", [x, counts]), 2]));
    const halves = buildModel({ x: Fact.tensor("float16", [5, 41]) }, (g, { x }) =>
      g.op("MatMul", [x, counts.cast("float16")]),
    );
    expect(await convert(compared)).toMatchObject({ layers: [], notes: expect.stringContaining("discontinuous") });
    expect(await convert(halves)).toMatchObject({ layers: [], notes: expect.stringContaining("weights in float16") });
  });
});

describe("embeddings", () => {
  const ids = Tensor.from([3, -1, 0, 49, 3, 7], [2, 3], "int64");
  const IDS = { ids: Fact.tensor("int64", ["n", 3]) };

  test.each([[[50, 48]], [[100, 8]], [[50, 2, 24]], [[100, 2, 4]]])("a table of shape %j", async (shape) => {
    const source = buildModel(IDS, (g, { ids }) => g.op("Gather", [seededTensor(shape), ids]));
    expect(weightTypes((await expectClose(source, [ids])).model)).toEqual(["int8"]);
  });

  const table = seededTensor([50, 48]);
  const heads = {
    "a Transpose": (g, x, shared) => g.op("MatMul", [x, g.op("Transpose", [shared])]),
    "a Gemm": (g, x, shared) => g.op("Gemm", [g.op("Flatten", [x], { axis: 2 }), shared], { transB: 1 }),
    "a transposed copy": (g, x) => g.op("MatMul", [x, table.transpose([1, 0]).copy()]),
  };

  test.each(Object.keys(heads))("a table that is tied through %s is stored once", async (kind) => {
    const source = buildModel(IDS, (g, { ids }) => {
      const shared = g.constant(table);
      return heads[kind](g, g.op("Gather", [shared, ids]), shared);
    });
    const { model, layers, write } = await expectClose(source, [ids]);
    expect([nodesOfType(model, "MatMulInteger").length, ...weightTypes(model)]).toEqual([1, "int8"]);
    // With the output layer kept, bytes for the lookup alone would only add to the file.
    expect(weightTypes(await write([layers[0]]))).toEqual(["float32"]);
  });
});

describe("recurrent layers", () => {
  const x = seededTensor([4, 4, 20]);
  const lengths = Tensor.from([4, 2, 3, 1], [4], "int32");

  test.each([
    ["LSTM", 4, {}, "DynamicQuantizeLSTM"],
    ["LSTM", 4, { layout: 1 }, "LSTM"],
    ["LSTM", 4, { sequence_lens: lengths }, "LSTM"],
    ["GRU", 3, { linear_before_reset: 1 }, "GRU"],
    ["RNN", 1, {}, "RNN"],
  ])("%s of %d gates with %o", async (type, gates, attributes, written) => {
    const weights = [small([2, 16 * gates, 20], 1), small([2, 16 * gates, 16], 2), small([2, 32 * gates], 3)];
    const source = buildModel({ x: x.shape }, (g, { x }) =>
      g.ops(type, [x, ...weights], { direction: "bidirectional", hidden_size: 16, ...attributes }, 2),
    );
    const { model } = await expectClose(source, [x], { samples: [[x]] });
    expect(opTypes(model)).toContain(written);
    expect(weightTypes(model).filter((dtype) => dtype === "int8")).toHaveLength(2);
    expect(model.opsets.has("com.microsoft")).toBe(written !== type);
  });
});

test("convolutions are taken only where nothing else is, and still compute in floats", async () => {
  const image = seededTensor([1, 16, 4, 4]);
  const source = buildModel({ x: image.shape }, (g, { x }) => {
    const grouped = g.op("Conv", [x, small([8, 8, 3, 3])], { group: 2 });
    const features = g.op("Flatten", [g.op("ConvTranspose", [grouped, small([8, 6, 3, 3])])]);
    return g.op("MatMul", [features, small([96, 32])]);
  });
  const all = await expectClose(source, [image]);
  expect([all.layers.length, all.notes]).toEqual([1, expect.stringContaining("--to int8 takes them")]);
  const only = await expectClose(source, [image], {
    samples: [[image]],
    isChosen: ({ node }) => node.op.type !== "MatMul",
  });
  expect(weightTypes(only.model)).toEqual(["int8", "int8", "float32"]);
  expect(opTypes(only.model)).not.toContain("DynamicQuantizeLinear");
});

test("quantize needs no samples, gives the same bytes each time, and refuses its own result", async () => {
  const source = await load("fixtures/digits/model.onnx");
  const first = await quantize(source, { to: "int8-dynamic" });
  const second = await quantize(source, { to: "int8-dynamic" });
  expect(toOnnx(second.model)).toEqual(toOnnx(first.model));
  expect(first.report.outputs[0].cosine).toBeGreaterThan(0.999);
  await expect(quantize(first.model, { to: "int8-dynamic" })).rejects.toThrow("already quantised");
});
