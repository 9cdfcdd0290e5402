import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { range, sizeOf } from "../../src/tensor/shape.ts";
import { buildModel } from "../support/graphs.js";
import { stepsOfRun } from "../support/steps.js";
import { seededTensor } from "../support/tensors.js";
import { expectOnKernels, fed, settings } from "./on-kernels.js";

describe("elementwise ops behind Reshapes and Transposes", () => {
  test("join the convolution before them", async () => {
    const model = buildModel({ x: ["n", 5, 4, 6], residual: ["n", 24, 7] }, (g, { x, residual }) => {
      const image = g.op("Conv", [x, seededTensor([7, 5, 1, 1])]);
      const tokens = g.op("Transpose", [g.op("Reshape", [image, [0, 7, 24]])], { perm: [0, 2, 1] });
      return g.op("Add", [g.op("Tanh", [tokens]), residual]);
    });
    const feeds = { x: seededTensor([2, 5, 4, 6]), residual: seededTensor([2, 24, 7]) };
    // The copy turns the input channels-last.
    expect(await stepsOfRun(model, feeds)).toEqual(["copy", "conv"]);
  });

  test("stay apart if an operand has no strides in the earlier shape", async () => {
    const model = buildModel({ x: [24] }, (g, { x }) =>
      g.op("Add", [g.op("Reshape", [g.op("Tanh", [x]), [4, 6]]), seededTensor([6])]),
    );
    expect(await stepsOfRun(model, { x: seededTensor([24]) })).toEqual(["pointwise", "pointwise"]);
  });

  const SHAPES = [[24], [4, 6], [6, 4], [2, 12], [2, 3, 4], [4, 1, 6], [2, 2, 3, 2], [3, 8]];
  const HEADS = {
    elementwise: (g, x) => g.op("Tanh", [x]),
    product: (g, x) => g.op("MatMul", [x, seededTensor([4, 4])]),
    convolution: (g, x) => g.op("Conv", [x, seededTensor([3, 3, 3]), seededTensor([3])], { pads: [1, 1] }),
    normalisation: (g, x) => g.op("LayerNormalization", [x, seededTensor([4])]),
    softmax: (g, x) => g.op("Relu", [g.op("Softmax", [x])]),
  };
  const moves = fc.record({
    kind: fc.constantFrom("reshape", "transpose", "add", "add", "join"),
    shape: fc.constantFrom(...SHAPES),
    seed: fc.nat(255),
  });

  test("agree with the reference in any order", async () => {
    const chains = fc.array(moves, { minLength: 2, maxLength: 7 });
    await fc.assert(
      fc.asyncProperty(settings, fc.constantFrom(...Object.keys(HEADS)), chains, async (setting, head, chain) => {
        function build(g, x, other) {
          let [y, shape] = [HEADS[head](g, x), [2, 3, 4]];
          const joined = [];
          for (const { kind, seed, ...move } of chain) {
            if (kind === "reshape") [y, shape] = [g.op("Reshape", [y, move.shape]), move.shape];
            if (kind === "transpose") {
              const perm = range(shape.length).sort((a, b) => (((a + 1) * seed) % 7) - (((b + 1) * seed) % 7));
              [y, shape] = [g.op("Transpose", [y], { perm }), perm.map((axis) => shape[axis])];
            }
            if (kind === "add") {
              const own = shape.map((extent, axis) => ((seed >> axis) & 1 ? extent : 1));
              y = g.op("Add", [y, sizeOf(own) === 24 ? g.op("Reshape", [other, own]) : seededTensor(own, { seed })]);
            }
            if (kind === "join") joined.push(g.op("Concat", [y, seededTensor(shape)], { axis: seed % shape.length }));
          }
          return [y, ...joined].slice(chain.at(-1).kind === "join" ? 1 : 0);
        }
        const inputs = [fed(seededTensor([2, 3, 4]), [1, 2]), fed(seededTensor([6, 4], { seed: 3 }))];
        await expectOnKernels(setting, build, inputs, {}, { tolerance: 1e-5 });
      }),
    );
  });
});

describe("a rotary embedding", () => {
  const sliced = (g, x, start, end) => g.op("Slice", [x, [start], [end], [-1]]);
  function stepsOf(halvesOf, length = 3, sign = "Neg") {
    const model = buildModel({ x: ["b", "s", 2, 16], cos: ["s", 16], sin: ["s", 16] }, (g, { x, cos, sin }) => {
      const heads = g.op("Transpose", [x], { perm: [0, 2, 1, 3] });
      const [lower, upper] = halvesOf(g, heads);
      const turned = g.op("Concat", [g.op(sign, [upper]), lower], { axis: -1 });
      return g.op("Add", [g.op("Mul", [heads, cos]), g.op("Mul", [turned, sin])]);
    });
    const [x, cos, sin] = [
      [2, length, 2, 16],
      [length, 16],
      [length, 16],
    ].map((shape, seed) => seededTensor(shape, { seed }));
    return stepsOfRun(model, { x, cos, sin });
  }
  const halves = (g, x) => [sliced(g, x, 0, 8), sliced(g, x, 8, 99)];

  test("is one loop", async () => {
    expect(await stepsOf(halves)).toEqual(["pointwise"]);
    expect(await stepsOf((g, x) => g.ops("Split", [x, [8, 8]], { axis: 3 }, 2))).toEqual(["pointwise"]);
    expect(await stepsOf(halves, 0)).toEqual([]);
  });

  test("is one loop too where the sines carry the sign", async () => {
    expect(await stepsOf(halves, 3, "Identity")).toEqual(["pointwise"]);
  });

  test("is not mistaken for other slices", async () => {
    const others = [
      (g, x) => halves(g, x).reverse(),
      (g, x) => [sliced(g, x, 1, 9), sliced(g, x, 8, 16)],
      (g, x) => [sliced(g, g.op("Abs", [x]), 0, 8), sliced(g, x, 8, 16)],
    ];
    for (const halvesOf of others) expect(await stepsOf(halvesOf)).toContain("copy");
  });
});

describe("work on weights alone", () => {
  const [table, weights] = [seededTensor([90, 3]), seededTensor([3, 80], { seed: 2 })];

  test("is done at load, though its result is too large to fold", async () => {
    const model = buildModel({ x: ["n", 90] }, (g, { x }) => {
      const product = g.op("Softmax", [g.op("Relu", [g.op("MatMul", [table, weights])])]);
      return g.op("MatMul", [x, g.op("Pad", [product, [0, 1, 0, 1]], { mode: "reflect" })]);
    });
    expect(await stepsOfRun(model, { x: seededTensor([2, 90]) })).toEqual(["matmul"]);
  });

  test("is parted from the elementwise ops that need an input", async () => {
    const model = buildModel({ x: [80] }, (g, { x }) => g.op("Add", [g.op("MatMul", [table, weights]), x]));
    expect(await stepsOfRun(model, { x: seededTensor([80]) })).toEqual(["pointwise"]);
  });

  test("is copied into a Concat with an input", async () => {
    const model = buildModel({ x: [1, 80] }, (g, { x }) =>
      g.op("Concat", [g.op("MatMul", [table, weights]), g.op("Abs", [x])], { axis: 0 }),
    );
    expect(await stepsOfRun(model, { x: seededTensor([1, 80]) })).toEqual(["pointwise", "copy"]);
  });
});
