/** Products at sizes around the edges of their tiles. Sizes are symbolic where they can be, so that few kernels compile. */
import { describe, expect, test } from "vitest";
import { Fact } from "../../../src/graph/fact.ts";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { gpu } from "../../support/gpu.js";
import { buildModel } from "../../support/graphs.js";
import { seededBytes, seededTensor } from "../../support/tensors.js";
import { expectLikeReference, PLAIN } from "./harness.js";

const CLOSE = { rtol: 1e-4, atol: 1e-4 };
const MICROSOFT = { opsets: [["com.microsoft", 1]] };
const seeded = (...shapes) => shapes.map((shape, seed) => seededTensor(shape, { seed }));

describe.skipIf(!gpu)("products", () => {
  test("matrices of any sizes, with batches that broadcast", async () => {
    const model = buildModel({ a: ["b", 1, "m", "k"], b: [2, "k", "n"] }, (g, { a, b }) => g.op("MatMul", [a, b]));
    const sizes = [
      [1, 1, 1, 1],
      [1, 3, 70, 19],
      [2, 2, 5, 40],
      [3, 11, 17, 33],
      [1, 65, 3, 2],
      [1, 7, 401, 5],
      [2, 5, 0, 3],
      [2, 0, 4, 3],
    ];
    const names = await expectLikeReference(
      model,
      sizes.map(([b, m, k, n]) => seeded([b, 1, m, k], [2, k, n])),
      CLOSE,
    );
    expect(names).toEqual(["matmul by rows", "matmul", "sum of matmul parts"]);
  });

  test.each([
    ["float32", {}, 260],
    ["float16", PLAIN, 22],
  ])("a transposed weight of %s, with a bias", async (dtype, limits, depth) => {
    const [weight, bias] = [[13, depth], [13]].map((shape) => seededTensor(shape, { dtype }));
    const model = buildModel({ x: Fact.tensor(dtype, ["m", depth]) }, (g, { x }) =>
      g.op("Relu", [g.op("Gemm", [x, weight, bias], { transB: 1 })]),
    );
    const runs = [1, 4, 70].map((m) => [seededTensor([m, depth], { dtype })]);
    await expectLikeReference(model, runs, { ...CLOSE, limits, ...(dtype === "float16" && { rtol: 2 ** -10 }) });
  });

  test("constant weights are read by columns, also if they broadcast or are narrow", async () => {
    const weights = seededTensor([2, 1, 12, 5], { dtype: "float16" });
    const model = buildModel({ x: [2, "b", "m", 12] }, (g, { x }) =>
      g.op("MatMul", [x, g.op("Cast", [weights], { to: 1 })]),
    );
    await expectLikeReference(model, [seeded([2, 1, 2, 12]), seeded([2, 3, 9, 12])], CLOSE);
  });

  test("long sums are cut into parts only in the runs that have few results", async () => {
    const model = buildModel({ x: ["m", 260] }, (g, { x }) => g.op("Gemm", [x, ...seeded([260, 1], [1])]));
    // A tile has 16 columns, so the last of these has too many results.
    const runs = [seeded([2, 260]), seeded([70, 260]), seeded([2 ** 14 + 1, 260])];
    expect(await expectLikeReference(model, runs, CLOSE)).toContain("sum of matmul parts");
  });

  test("the parts of a convolution of bytes keep their groups and zero points", async () => {
    const operands = [seededBytes([16, 44, 3, 3], "int8"), Tensor.scalar(9, "uint8"), seededBytes([16], "int8", 5)];
    const model = buildModel({ x: Fact.tensor("uint8", [1, 88, 3, 4]) }, (g, { x }) =>
      g.op("ConvInteger", [x, ...operands], { group: 2, pads: [1, 1, 1, 1] }),
    );
    const names = await expectLikeReference(model, [[seededBytes([1, 88, 3, 4], "uint8")]]);
    expect(names).toContain("sum of integer conv parts");
  });

  test("a product with many results takes large tiles, and a weight may lie in pages", async () => {
    const model = buildModel({ x: [70, 17] }, (g, { x }) =>
      g.op("ReduceMax", [g.op("MatMul", [x, seededTensor([17, 3900])]), [0]]),
    );
    await expectLikeReference(model, [seeded([70, 17])], { ...CLOSE, limits: { maxBindingBytes: 2 ** 18 } });
  });

  test.each([
    ["uint8", "int8", {}],
    ["int8", "uint8", PLAIN],
  ])("bytes of %s by %s are exact, with zero points", async (left, right, limits) => {
    const inputs = { a: Fact.tensor(left, ["m", 21]), zero: Fact.tensor(left, []) };
    const model = buildModel(inputs, (g, { a, zero }) =>
      g.op("MatMulInteger", [a, seededBytes([21, 35], right), zero, seededBytes([35], right, 2)]),
    );
    await expectLikeReference(
      model,
      [2, 37].map((m) => [seededBytes([m, 21], left, m), seededBytes([], left, m)]),
      { limits },
    );
  });

  test.each([
    [4, 32, 96, {}],
    [4, 16, 42, PLAIN],
    [8, 16, 64, {}],
    [2, 64, 70, {}],
  ])("weights of %i bits in blocks of %i, %i deep", async (bits, size, depth, limits) => {
    const blocks = Math.ceil(depth / size);
    const weights = seededBytes([19, blocks, (size * bits) / 8], "uint8");
    const scales = seededTensor([19, blocks], { low: 0.001, high: 0.01 });
    const zeros = size === 16 ? [seededBytes([19, Math.ceil((blocks * bits) / 8)], "uint8", 3)] : [];
    const attributes = { K: depth, N: 19, bits, block_size: size };
    const model = buildModel(
      { x: [1, "m", depth] },
      (g, { x }) => g.op("com.microsoft.MatMulNBits", [x, weights, scales, ...zeros], attributes),
      MICROSOFT,
    );
    await expectLikeReference(
      model,
      [1, 9].map((m) => seeded([1, m, depth])),
      { ...CLOSE, limits },
    );
  });

  test("a team takes several of many columns, which need not come out even", async () => {
    const operands = [seededBytes([1027, 3, 16], "uint8"), seededTensor([1027, 3], { low: 0.001, high: 0.01 })];
    const model = buildModel(
      { x: [2, 96] },
      (g, { x }) => [
        g.op("com.microsoft.MatMulNBits", [x, ...operands], { K: 96, N: 1027, bits: 4, block_size: 32 }),
        g.op("MatMul", [x, seededTensor([96, 1025])]),
      ],
      MICROSOFT,
    );
    await expectLikeReference(model, [seeded([2, 96])], CLOSE);
  });

  test("4-bit weights that pick from a codebook", async () => {
    const operands = [seededBytes([6 * 32], "uint8"), seededTensor([12], { low: 0.1 })];
    const attributes = { K: 64, N: 6, block_size: 32, quant_type: 1 };
    const model = buildModel(
      { x: ["m", 64] },
      (g, { x }) => g.op("com.microsoft.MatMulBnb4", [x, ...operands], attributes),
      MICROSOFT,
    );
    await expectLikeReference(
      model,
      [1, 9].map((m) => seeded([m, 64])),
      CLOSE,
    );
  });

  const LAYERS = [
    ["conv", 3, [10, 3, 3, 2], { pads: [1, 2, 0, 1], strides: [2, 1] }],
    ["conv", 16, [18, 8, 2, 3], { pads: [1, 1, 1, 1], dilations: [2, 1], group: 2 }],
    ["direct conv", 5, [10, 1, 3, 3], { pads: [1, 1, 1, 1], group: 5 }],
  ];

  test.each(LAYERS)("a %s of %i channels, of floats and of bytes", async (name, channels, shape, attributes) => {
    const images = [
      [1, channels, 4, 5],
      [2, channels, 9, 7],
    ];
    const dims = ["n", channels, "h", "w"];
    // A pool leaves the image with its channels last, as the layers inside a network find it.
    const pooled = (g, x) => (channels === 16 ? g.op("MaxPool", [x], { kernel_shape: [2, 1] }) : x);
    const floats = buildModel({ x: dims }, (g, { x }) =>
      g.op("Conv", [pooled(g, x), ...seeded(shape, [shape[0]])], attributes),
    );
    expect(
      await expectLikeReference(
        floats,
        images.map((image) => seeded(image)),
        CLOSE,
      ),
    ).toContain(name);
    const operands = [seededBytes(shape, "int8"), Tensor.scalar(77, "uint8"), seededBytes([shape[0]], "int8", 5)];
    const bytes = buildModel({ x: Fact.tensor("uint8", dims) }, (g, { x }) =>
      g.op("ConvInteger", [pooled(g, x), ...operands], attributes),
    );
    expect(
      await expectLikeReference(
        bytes,
        images.map((image) => [seededBytes(image, "uint8")]),
      ),
    ).toContain(`integer ${name}`);
  });

  test.each([
    [6, 10, false],
    [8, 6, true],
    [132, 70, false],
    [5, 257, false],
  ])(
    "attention with %i features and %i channels (guarded: %s), where a mask hides whole blocks and rows",
    async (features, channels, isGuarded) => {
      const inputs = {
        q: [2, "m", features],
        k: [2, "n", features],
        v: [2, "n", channels],
        mask: Fact.tensor("bool", ["m", "n"]),
      };
      const model = buildModel(inputs, (g, { q, k, v, mask }) => {
        const scores = g.op("MatMul", [q, g.op("Transpose", [k], { perm: [0, 2, 1] })]);
        const weights = g.op("Softmax", [g.op("Where", [mask, scores, Number.NEGATIVE_INFINITY])], { axis: -1 });
        return g.op("MatMul", [isGuarded ? g.op("Where", [g.op("IsNaN", [weights]), 0, weights]) : weights, v]);
      });
      const runs = [
        [1, 3],
        [3, 150],
        [19, 64],
        [21, 150],
        [6, 0],
      ].map(([m, n]) => {
        const isSeen = range(m * n).map(
          (i) => Math.floor(i / n) !== 2 && (Math.floor(i / n) !== 1 || i % n > 100) && i % 7 !== 3,
        );
        return [...seeded([2, m, features], [2, n, features], [2, n, channels]), Tensor.from(isSeen, [m, n], "bool")];
      });
      const names = await expectLikeReference(model, runs, CLOSE);
      expect(names).toEqual(["scores by rows", "softmax", "attention by rows", "attention"]);
    },
  );

  test("a score that is NaN, of either sign, or infinite spoils just its own row", async () => {
    const model = buildModel({ q: [9, 4], k: [4, 70], v: [70, 3], bias: [9, 70] }, (g, { q, k, v, bias }) =>
      g.op("MatMul", [g.op("Softmax", [g.op("Add", [g.op("MatMul", [q, k]), bias])]), v]),
    );
    const inputs = seeded([9, 4], [4, 70], [70, 3], [9, 70]);
    const bits = new Uint32Array(inputs[3].data.buffer);
    for (const [row, value] of [0x7fc00000, 0xffc00000, 0x7f800000].entries()) bits[70 * row + 33 * row] = value;
    await expectLikeReference(model, [inputs], CLOSE);
  });
});
