/** The forms that gradients are made of, on kernels. */
import { expect, test } from "vitest";
import { analyseForRunning, rewriteForRunning } from "../../passes/runtime/pipeline.ts";
import { grad } from "../../src/grad/grad.ts";
import { Fact } from "../../src/graph/fact.ts";
import { runningOrder } from "../../src/lower/running-order.ts";
import { compile } from "../../src/runtime/compile.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { assertClose } from "../support/close.js";
import { buildModel } from "../support/graphs.js";
import { ENGINES } from "../support/native.js";
import { watchedSession } from "../support/steps.js";
import { seededTensor } from "../support/tensors.js";
import { expectOnKernels, fed } from "./on-kernels.js";

const KERNEL_ENGINES = ENGINES.filter((engine) => engine !== "reference");

test.each([
  ["overlapping windows", [1, 2, 3, 3, 4, 5], "gather"],
  ["repeated windows", [0, 2, 4, 0, 2, 4], "gather"],
  ["uneven windows", [0, 1, 2, 2, 3, 5], undefined],
  ["windows that count from the end", [-1, 0, 1, 0, 1, 2], undefined],
])("a Gather of %s equals the reference", (_, indices, without) => {
  const inputs = [fed(seededTensor([2, 6, 3]), [1]), Tensor.from(indices, [2, 3], "int64")];
  return expectOnKernels({ engine: "wasm", symbolic: true }, "Gather", inputs, { axis: 1 }, { without });
});

test.each([
  ["wasm", [2, 8, 18, 17]],
  ["wasm", ["n", 8, "h", "w"]],
  [KERNEL_ENGINES.at(-1), ["n", 8, 18, 17]],
  [KERNEL_ENGINES.at(-1), [2, 8, "h", "w"]],
])("on %s, the weights of an inverted residual block on %j get the reference's gradients", async (engine, x) => {
  const forward = buildModel({ x, wide: [20, 8, 1, 1], each: [20, 1, 3, 3] }, (g, inputs) => {
    const hidden = g.op("Relu", [g.op("Conv", [inputs.x, inputs.wide])]);
    return g.op("Conv", [hidden, inputs.each], { group: 20, strides: [2, 1], pads: [1, 1, 1, 1] });
  });
  const { model } = grad(forward, { wrt: ["x", "wide", "each"] });
  const shapes = [
    [2, 8, 18, 17],
    [20, 8, 1, 1],
    [20, 1, 3, 3],
    [2, 20, 9, 17],
  ];
  const feeds = Object.fromEntries(model.inputs.map(({ name }, seed) => [name, seededTensor(shapes[seed], { seed })]));
  const expected = await (await compile(model, { engine: "reference" })).run(feeds);
  const { session, run, steps } = watchedSession(model, engine);
  const actual = await run(feeds);
  for (const name of session.outputNames) assertClose(actual[name], expected[name], { rtol: 1e-4, atol: 1e-4 });
  expect(steps).not.toContain("interpret");
  session.release();
});

test.each(KERNEL_ENGINES)("%s gives every bit of a large result that is mostly zeros", async (engine) => {
  const x = new Int32Array(2 ** 19 + 5);
  for (const at of [0, 1023, 1024, 5000, 2 ** 18 + 1023, x.length - 1]) x[at] = -(2 ** 31);
  x.fill(0x01010101, 8192, 100_000);
  const model = buildModel({ x: Fact.tensor("int32", ["n"]) }, (g, { x }) => g.op("Min", [x, 2 ** 30]));
  const session = await compile(model, { engine, threads: 1 });
  const [y] = Object.values(await session.run({ x: Tensor.from(x) }));
  expect(y.data.findIndex((value, at) => value !== x[at])).toBe(-1);
  session.release();
});

test.each(["constant", "reflect", "edge"])(
  "an image that is padded in %s mode serves its other readers too",
  (mode) => {
    const build = (g, x) => {
      const image = g.op("Conv", [x, seededTensor([4, 3, 1, 1])]);
      const padded = g.op("Pad", [image, [0, 0, 1, 2, 0, 1, 0, 1], 7], { mode });
      const blurred = g.op("Conv", [image, seededTensor([4, 4, 3, 3])], { pads: [1, 1, 1, 1] });
      return [g.op("Neg", [padded]), blurred, g.op("Flatten", [image])];
    };
    const x = fed(seededTensor([2, 3, 4, 5]), [1]);
    return expectOnKernels({ engine: "wasm", symbolic: true }, build, [x], {}, { tolerance: 1e-5 });
  },
);

test("a product with a large transposed A equals the reference", () => {
  const inputs = [fed(seededTensor([5, 260]), [1]), fed(seededTensor([5, 261], { seed: 2 }), [1])];
  return expectOnKernels({ engine: "wasm", symbolic: true }, "Gemm", inputs, { transA: 1 }, { tolerance: 1e-5 });
});

test.each(KERNEL_ENGINES)("on %s, a long sum whose lanes follow the result's rows equals the reference", (engine) => {
  const [a, b] = [48, 5].map((side, seed) => fed(seededTensor([600, side], { seed }), [1]));
  const inputs = [a, b, seededTensor([48, 5], { seed: 3 })];
  return expectOnKernels({ engine, symbolic: false }, "Gemm", inputs, { transA: 1, beta: 2 }, { tolerance: 1e-4 });
});

test.each([
  ["their only reader", (sum) => [sum], 0],
  ["one of two readers", (sum, terms) => [sum, terms], 1],
])("a sum of products that is %s stores them only if it must", async (_, outputsOf, stores) => {
  const model = buildModel({ a: ["n", 37], b: [37] }, (g, { a, b }) => {
    const terms = g.op("Mul", [g.op("Abs", [a]), b]);
    return outputsOf(g.op("ReduceSum", [terms, [0]]), terms);
  });
  const feeds = { a: seededTensor([9, 37]), b: seededTensor([37], { seed: 2 }) };
  const { session, run, steps } = watchedSession(model, "wasm");
  const actual = await run(feeds);
  session.release();
  assertClose(actual.y0, (await (await compile(model, { engine: "reference" })).run(feeds)).y0);
  expect(steps.filter((step) => step === "pointwise")).toHaveLength(stores);
});

test.each([
  ["only formulas read", false, 1],
  ["is also a result", true, 2],
])("a scaled value that %s is stored only if it must be", async (_, isResult, passes) => {
  const model = buildModel({ x: ["n", 37], w: [37, 37] }, (g, { x, w }) => {
    const scaled = g.op("Div", [x, 3]);
    const product = g.op("MatMul", [g.op("Sub", [scaled, x]), w]);
    return [g.op("Sub", [scaled, product]), ...(isResult ? [scaled] : [])];
  });
  const feeds = { x: seededTensor([9, 37]), w: seededTensor([37, 37], { seed: 2 }) };
  const { session, run, steps } = watchedSession(model, "wasm");
  const actual = await run(feeds);
  session.release();
  const expected = await (await compile(model, { engine: "reference" })).run(feeds);
  for (const name of Object.keys(expected)) assertClose(actual[name], expected[name], { rtol: 1e-4, atol: 1e-4 });
  expect(steps.filter((step) => step === "pointwise")).toHaveLength(passes);
});

/** Holds the outputs of a model on kernels against the reference's, and gives the steps of the run. */
async function stepsOn(engine, model, feeds) {
  const { session, run, steps } = watchedSession(model, engine);
  const actual = await run(feeds);
  session.release();
  const expected = await (await compile(model, { engine: "reference" })).run(feeds);
  for (const name of Object.keys(expected)) assertClose(actual[name], expected[name], { rtol: 1e-4, atol: 1e-4 });
  return steps;
}

test.each([
  ["load its operand too", (x) => x, 1],
  ["do not all load its operand", () => 2, 2],
])("a function whose readers %s is stored only if it must be", async (_, other, passes) => {
  const model = buildModel({ x: ["n", 37], w: [37, 37] }, (g, { x, w }) => {
    const gate = g.op("Add", [g.op("Erf", [g.op("Div", [x, 3])]), 1]);
    const product = g.op("MatMul", [g.op("Mul", [x, gate]), w]);
    return g.op("Sub", [g.op("Mul", [product, gate]), other(x)]);
  });
  const steps = await stepsOn("wasm", model, { x: seededTensor([9, 37]), w: seededTensor([37, 37], { seed: 2 }) });
  expect(steps.filter((step) => step === "pointwise")).toHaveLength(passes);
});

test.each(KERNEL_ENGINES)("on %s, attention of any length gets the reference's gradients", async (engine) => {
  const heads = ["n", "length", 2, 32];
  const forward = buildModel({ q: heads, k: heads, v: heads }, (g, { q, k, v }) => {
    const turned = (x, perm = [0, 2, 1, 3]) => g.op("Transpose", [x], { perm });
    const scores = g.op("Mul", [g.op("MatMul", [turned(q), turned(k, [0, 2, 3, 1])]), 0.25]);
    return turned(g.op("MatMul", [g.op("Softmax", [scores]), turned(v)]));
  });
  const { model } = grad(forward, { wrt: ["q", "k", "v"] });
  const feeds = Object.fromEntries(
    model.inputs.map(({ name }, seed) => [name, seededTensor([2, 29, 2, 32], { seed })]),
  );
  // The gradient of the scores is the epilogue of a product.
  expect(await stepsOn(engine, model, feeds)).not.toContain("pointwise");
});

test.each(KERNEL_ENGINES)("on %s, a first layer's weights get the reference's gradient", async (engine) => {
  const forward = buildModel({ x: [2, 3, 7, 70], w: [16, 3, 3, 3] }, (g, { x, w }) =>
    g.op("Relu", [g.op("Conv", [x, w], { strides: [2, 2], pads: [1, 1, 1, 1] })]),
  );
  const { model } = grad(forward, { wrt: ["w"] });
  const shapes = [
    [2, 3, 7, 70],
    [16, 3, 3, 3],
    [2, 16, 4, 35],
  ];
  const feeds = Object.fromEntries(model.inputs.map(({ name }, seed) => [name, seededTensor(shapes[seed], { seed })]));
  expect(await stepsOn(engine, model, feeds)).not.toContain("interpret");
});

test("a weight's gradient runs as soon as it can, also where it shares a Reshape with another's", () => {
  const square = [4, 4];
  const forward = buildModel({ x: ["n", "length", 4], first: square, left: square, right: square }, (g, inputs) => {
    const hidden = g.op("Tanh", [g.op("MatMul", [inputs.x, inputs.first])]);
    return g.op("Mul", [g.op("MatMul", [hidden, inputs.left]), g.op("MatMul", [hidden, inputs.right])]);
  });
  const { model } = grad(forward, { wrt: ["first", "left", "right"] });
  rewriteForRunning(model, analyseForRunning(model));
  const order = runningOrder(model).map(({ id }) => id);
  const [first, left, right] = model.outputs.slice(-3).map(({ outlet }) => order.indexOf(outlet.node));
  expect(Math.max(left, right)).toBeLessThan(first);
  for (const [place, id] of order.entries()) {
    for (const source of model.node(id).sources()) expect(order.indexOf(source.node)).toBeLessThan(place);
  }
});
