/** Networks with a quantiser and a dequantiser around each op. */
import fc from "fast-check";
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
    for (const { ops } of layersRun) expect(ops).toContain("QuantizeLinear");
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
      expect(launches.some(({ ops }) => ops.includes("QuantizeLinear"))).toBe(scale !== 0.03);
    }
  }
});

test.each([
  ["AveragePool", { kernel_shape: [3, 3], ...PADDED }],
  ["AveragePool", { kernel_shape: [2, 3], strides: [2, 2], ceil_mode: 1, count_include_pad: 1, ...PADDED }],
])("%s with %j reads and writes bytes, and gives what it gives on stored floats", async (type, parameters) => {
  for (const [dtype, scale, zero] of [
    ["uint8", 0.03, 200],
    ["int8", -0.07, 9],
    ["uint8", 1, 0],
  ]) {
    const x = seededBytes([2, 7, 6, 5], dtype);
    const dequantised = (g, bytes) => layers(g, dtype).dq(bytes, scale, zero);
    const pooled = (g, floats) => layers(g, dtype).q(g.op(type, [floats], parameters), 0.9 * scale, 100);
    const { actual, wanted, launches } = await run(x, (g, inputs) => pooled(g, dequantised(g, inputs.x)));
    expect(launches).toEqual([{ name: "pool", ops: ["DequantizeLinear", type, "QuantizeLinear"] }]);
    const floats = await run(x, (g, inputs) => dequantised(g, inputs.x));
    assertClose(actual, (await run(floats.actual, (g, inputs) => pooled(g, inputs.x))).actual, EXACT);
    // The reference sums in float64, so a mean beside a tie may round the other way.
    expect(actual.data.every((byte, i) => Math.abs(byte - wanted.data[i]) <= 1)).toBe(true);
  }
});

test("GlobalAveragePool reads bytes", async () => {
  const { actual, wanted, launches } = await run(seededBytes([2, 7, 4, 8], "uint8"), (g, { x }) =>
    g.op("GlobalAveragePool", [layers(g, "uint8").dq(x, 1 / 32, 9)]),
  );
  assertClose(actual, wanted, EXACT);
  expect(launches.map(({ name }) => name)).toEqual(["reduce"]);
});

test("a quantiser with a negative scale stays behind a MaxPool", async () => {
  const { actual, wanted } = await run(seededBytes([1, 2, 8], "uint8"), (g, { x }) => {
    const { q, dq } = layers(g, "uint8");
    return q(g.op("MaxPool", [dq(x, 0.5, 100)], { kernel_shape: [3] }), -0.5, 100);
  });
  assertClose(actual, wanted, EXACT);
});

test("a ConvTranspose is an integer convolution, for any strides, padding and zero points", async () => {
  const axis = fc.record({
    stride: fc.integer({ min: 1, max: 3 }),
    taps: fc.integer({ min: 1, max: 2 }),
    isShort: fc.boolean(),
    pads: fc.tuple(fc.nat(4), fc.nat(4)),
    isLonger: fc.boolean(),
  });
  const cases = [fc.array(axis, { minLength: 1, maxLength: 2 }), fc.constantFrom("int8", "uint8"), fc.boolean()];
  const check = async (axes, dtype, symbolic) => {
    const kernel = axes.map(({ stride, taps, isShort }) => stride * taps - (isShort && taps > 1 ? 1 : 0));
    const parameters = {
      strides: axes.map(({ stride }) => stride),
      pads: [0, 1].flatMap((end) => axes.map(({ pads }) => pads[end])),
      output_padding: axes.map(({ stride, isLonger }) => (isLonger ? stride - 1 : 0)),
    };
    const x = seededBytes([2, 5, ...axes.map(() => 9)], "uint8");
    const build = (g, { x }) => {
      const { dq, bias } = layers(g, "uint8");
      const stored = [
        seededBytes([5, 3, ...kernel], dtype, 2),
        Tensor.from([0.5, 0.25, 1]),
        seededBytes([3], dtype, 3),
      ];
      return g.op(
        "ConvTranspose",
        [dq(x, 0.5, 77), g.op("DequantizeLinear", stored, { axis: 1 }), bias(3)],
        parameters,
      );
    };
    const { actual, wanted, launches } = await run(
      x,
      build,
      symbolic ? ["n", 5, ...axes.map((_, i) => `d${i}`)] : x.shape,
    );
    assertClose(actual, wanted, EXACT);
    expect(launches.flatMap(({ ops }) => ops)).toContain("ConvInteger");
  };
  await fc.assert(fc.asyncProperty(...cases, check), { numRuns: 25 });
});

test.each([
  ["uint8", 192, "before", false],
  ["uint8", 200, "after", true],
  ["int8", 192, "before", true],
  ["int8", 200, "never", false],
  ["uint8", 192, "never", true],
])(
  "floats times %s weights of depth %i, transposed %s dequantising, leave those packed",
  async (dtype, K, when, varies) => {
    const N = 90;
    const { actual, wanted, launches } = await run(image([3, K]), (g, { x }) => {
      const turned = (y, now) => (when === now ? g.op("Transpose", [y]) : y);
      const stored = turned(seededBytes(when === "never" ? [K, N] : [N, K], dtype), "before");
      const shape = varies ? [N] : [];
      const operands = [stored, seededTensor(shape, { low: 0.001, high: 0.01 }), seededBytes(shape, dtype, 2)];
      return g.op("MatMul", [
        x,
        turned(g.op("DequantizeLinear", operands, { axis: when === "after" ? 0 : 1 }), "after"),
      ]);
    });
    assertClose(actual, wanted, { rtol: 1e-4, atol: 1e-4 });
    expect(launches.map(({ name }) => name)).toEqual(["block-product"]);
  },
);

test.each([
  ["mixed signs", [3, 7000], {}],
  ["only positive values", [37], { low: 1, high: 5 }],
  ["only negative values", [2, 3, 5], { low: -5, high: -1 }],
  ["only zeros", [9], { low: 0, high: 0 }],
  ["no elements", [0, 4], {}],
  ["a NaN", [70], {}, Number.NaN],
  ["an infinity", [70], {}, -Infinity],
  ["subnormal values", [21], { low: -1e-43, high: 3e-43 }],
])("DynamicQuantizeLinear equals the reference on %s", async (_, shape, bounds, special) => {
  const values = seededTensor(shape, bounds).data.map((value, i) => (i === 33 ? (special ?? value) : value));
  const x = Tensor.from(values, shape);
  const build = (g, { x }) => {
    const everyOther = g.op("Slice", [x, [0], [2 ** 30], [-1], [2]]);
    return [x, everyOther].flatMap((y) => g.ops("DynamicQuantizeLinear", [y], {}, 3));
  };
  const model = buildModel({ x: shape.map((_, axis) => `d${axis}`) }, build);
  const [actual, wanted] = await Promise.all(
    ["wasm", "reference"].map(async (engine) => (await compile(model, { engine })).run({ x })),
  );
  for (const name of Object.keys(wanted)) assertClose(actual[name], wanted[name], EXACT);
});

test("a normalisation before a dynamic quantiser is one kernel", async () => {
  const { actual, wanted, launches } = await run(image([3, 40]), (g, { x }) => {
    const mean = (y) => g.op("ReduceMean", [y], { axes: [-1] });
    const centred = g.op("Sub", [x, mean(x)]);
    const deviation = g.op("Sqrt", [g.op("Add", [mean(g.op("Mul", [centred, centred])), 1e-5])]);
    return g.ops("DynamicQuantizeLinear", [g.op("Div", [centred, deviation])], {}, 3)[0];
  });
  assertClose(actual, wanted, EXACT);
  expect(launches.map(({ name }) => name)).toEqual(["normalise", "range", "range", "pointwise"]);
});
