/** Networks with a quantiser and a dequantiser around each op. */
import { expect, test } from "vitest";
import { Fact } from "../../src/graph/fact.ts";
import { compile } from "../../src/index.ts";
import { compileParts } from "../../src/runtime/compile.ts";
import { Session } from "../../src/runtime/session.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { assertClose } from "../support/close.js";
import { buildModel } from "../support/graphs.js";
import { seededBytes, seededTensor } from "../support/tensors.js";

const EXACT = { rtol: 0, atol: 0 };

/** Runs a model on wasm and on the reference. Gives both results, and the ops of each launch. */
async function run(x, build, shape = x.shape) {
  const model = buildModel({ x: Fact.tensor(x.dtype, shape) }, build);
  const { ports, runnable, engine } = compileParts(model, { threads: 1 });
  const calls = [];
  engine.watcher = { begin() {}, end: (call) => calls.push(call) };
  const session = new Session(ports, runnable);
  const { y0: actual } = await session.run({ x });
  session.release();
  const { y0: wanted } = await (await compile(model, { engine: "reference" })).run({ x });
  expect(calls.filter(({ kind }) => kind === "interpret")).toEqual([]);
  const launches = calls.filter(({ kind, name }) => kind === "launch" && name !== "margins" && name !== "copy");
  return { actual, wanted, launches: launches.map(({ name, nodes }) => ({ name, ops: nodes.map(({ op }) => op) })) };
}

/** Helpers for one graph. Scales are powers of 2, so no step rounds, and any order of the arithmetic gives one result. */
function layers(g, dtype) {
  const zeroOf = (zero) => Tensor.scalar(dtype === "int8" ? zero - 128 : zero, dtype);
  const q = (x, scale, zero) => g.op("QuantizeLinear", [x, Tensor.scalar(scale), zeroOf(zero)]);
  const dq = (x, scale, zero) => g.op("DequantizeLinear", [x, Tensor.scalar(scale), zeroOf(zero)]);
  const weights = (shape, axis = 0) => {
    const scales = Tensor.from(Array.from({ length: shape[axis] }, (_, i) => 2 ** -(8 + (i % 2))));
    return g.op("DequantizeLinear", [seededBytes(shape, "int8", shape[0]), scales], { axis });
  };
  const bias = (count) => Tensor.from(Array.from({ length: count }, (_, i) => (i % 5) / 8));
  return { q, dq, qdq: (x, scale, zero) => dq(q(x, scale, zero), scale, zero), weights, bias };
}

const image = (shape) => seededTensor(shape, { low: -3, high: 3 });
const PADDED = { pads: [1, 1, 1, 1] };

test.each(["uint8", "int8"])(
  "each layer of a residual block of %s is one launch, which stores bytes",
  async (dtype) => {
    const { actual, wanted, launches } = await run(image([2, 3, 7, 6]), (g, { x }) => {
      const { q, qdq, weights, bias } = layers(g, dtype);
      const conv = (input, shape, parameters) => g.op("Conv", [input, weights(shape), bias(shape[0])], parameters);
      const stem = qdq(g.op("Relu", [conv(qdq(x, 1 / 32, 121), [12, 3, 3, 3], PADDED)]), 1 / 32, 0);
      const mixed = conv(stem, [12, 1, 3, 3], { ...PADDED, group: 12 });
      const clipped = qdq(g.op("Clip", [mixed, Tensor.scalar(-1), Tensor.scalar(3)]), 1 / 32, 40);
      const sum = qdq(g.op("Add", [qdq(conv(clipped, [12, 12, 3, 3], PADDED), 1 / 8, 127), stem]), 1 / 4, 100);
      const [left, right] = [1, 3].map((side) =>
        qdq(conv(sum, [6, 12, side, side], side > 1 ? PADDED : {}), 1 / 4, 131),
      );
      return q(g.op("Add", [left, right]), 1 / 2, 128);
    });
    assertClose(actual, wanted, EXACT);
    expect(new Set(wanted.data).size).toBeGreaterThan(20);
    const layersRun = launches.filter(({ name }) => name !== "pointwise");
    expect(layersRun.map(({ name }) => name)).toEqual(["conv", "depthwise", "conv", "conv", "conv"]);
    for (const { ops } of layersRun) expect(ops).toContain("Round");
    // The input's quantiser is the only other work.
    expect(launches.filter(({ ops }) => !ops.includes("ConvInteger"))).toHaveLength(1);
  },
);

test.each([
  ["MaxPool", (g, x) => g.op("MaxPool", [x], { kernel_shape: [2, 2], dilations: [6, 1], pads: [1, 1, 1, 1] })],
  ["Transpose", (g, x) => g.op("Transpose", [x], { perm: [0, 2, 3, 1] })],
  ["Concat", (g, x) => g.op("Concat", [x, x], { axis: 1 })],
  ["Resize", (g, x) => g.op("Resize", [x, undefined, Tensor.from([1, 1, 2, 2])], { mode: "nearest" })],
])("%s moves bytes where the scale stays the same, and requantises where it does not", async (_, move) => {
  for (const dtype of ["uint8", "int8"]) {
    for (const scale of [0.03, 0.07]) {
      const { actual, wanted, launches } = await run(seededBytes([1, 5, 5, 3], dtype), (g, { x }) => {
        const { q, dq } = layers(g, dtype);
        return q(move(g, dq(x, 0.03, 9)), scale, 9);
      });
      assertClose(actual, wanted, EXACT);
      expect(launches.some(({ ops }) => ops.includes("Round"))).toBe(scale !== 0.03);
    }
  }
});

test("a quantiser with a negative scale stays behind a MaxPool", async () => {
  const { actual, wanted } = await run(seededBytes([1, 2, 8], "uint8"), (g, { x }) => {
    const { q, dq } = layers(g, "uint8");
    return q(g.op("MaxPool", [dq(x, 0.5, 100)], { kernel_shape: [3] }), -0.5, 100);
  });
  assertClose(actual, wanted, EXACT);
});

test("a normalisation before a dynamic quantiser is one kernel", async () => {
  const { actual, wanted, launches } = await run(image([3, 40]), (g, { x }) => {
    const mean = (y) => g.op("ReduceMean", [y], { axes: [-1] });
    const centred = g.op("Sub", [x, mean(x)]);
    const deviation = g.op("Sqrt", [g.op("Add", [mean(g.op("Mul", [centred, centred])), 1e-5])]);
    return g.ops("DynamicQuantizeLinear", [g.op("Div", [centred, deviation])], {}, 3)[0];
  });
  assertClose(actual, wanted, EXACT);
  expect(launches.map(({ name }) => name)).toContain("normalise");
});
