import fc from "fast-check";
import { expect, test } from "vitest";
import { Fact } from "../../src/graph/fact.ts";
import { compile, compileParts } from "../../src/runtime/compile.ts";
import { Session } from "../../src/runtime/session.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { assertClose } from "../support/close.js";
import { buildModel } from "../support/graphs.js";
import { hasCompiler } from "../support/native.js";
import { seededBytes, seededTensor } from "../support/tensors.js";

const EXACT = { rtol: 0, atol: 0 };
const CLOSE = { rtol: 1e-4, atol: 1e-4 };
const FEW = { numRuns: 40 };

/** Compares wasm with the reference, and gives the ops of each launch. No node may go to the interpreter. */
async function launchesOf(feeds, build, tolerance, symbolic = false) {
  const factOf = ({ dtype, shape }, name) =>
    Fact.tensor(
      dtype,
      shape.map((size, axis) => (symbolic && size !== 1 ? `${name}${axis}` : size)),
    );
  const facts = Object.fromEntries(Object.entries(feeds).map(([name, tensor]) => [name, factOf(tensor, name)]));
  const model = buildModel(facts, build, { opsets: [["com.microsoft", 1]] });
  const { ports, runnable, engine } = compileParts(model, { threads: 1 });
  const calls = [];
  engine.watcher = { begin() {}, end: (call) => calls.push(call) };
  const [session, reference] = [new Session(ports, runnable), await compile(model, { engine: "reference" })];
  assertClose((await session.run(feeds)).y0, (await reference.run(feeds)).y0, tolerance);
  session.release();
  expect(calls.filter(({ kind }) => kind === "interpret")).toEqual([]);
  return calls.filter(({ kind }) => kind === "launch").map(({ nodes }) => nodes.map(({ op }) => op));
}

const bytes = fc.constantFrom("int8", "uint8");
const size = (max) => fc.integer({ min: 1, max });
const scales = (shape, seed) => seededTensor(shape, { seed, low: 0.001, high: 0.01 });

/** A zero point that is missing, one value, the middle of its range, or as varied as `shape`. */
const zeroForms = fc.constantFrom("none", "scalar", "middle", "varied");
const zeroOf = (form, dtype, shape) =>
  ({
    scalar: seededBytes([], dtype, 5),
    middle: Tensor.scalar(dtype === "uint8" ? 128 : 0, dtype),
    varied: seededBytes(shape, dtype, 6),
  })[form];

test("MatMulInteger is exact for any signs, ranks and zero points", async () => {
  const cases = fc.record({
    types: fc.tuple(bytes, bytes),
    forms: fc.tuple(zeroForms, zeroForms),
    a: fc.constantFrom([], [7], [2, 3], [1, 1], [0]),
    b: fc.constantFrom([], [19], [2, 5], [1]),
    depth: size(11),
    fed: fc.boolean(),
    symbolic: fc.boolean(),
  });
  await fc.assert(
    fc.asyncProperty(cases, async ({ types, forms, a, b, depth, fed, symbolic }) => {
      const [x, w] = [[...a, depth], b.toSpliced(-1, 0, depth)].map((shape, i) => seededBytes(shape, types[i], i));
      const varied = [a.length > 1 ? [...a, 1] : a, b.length > 1 ? b.toSpliced(-1, 0, 1) : b];
      const zeros = forms.map((form, i) => zeroOf(form, types[i], varied[i]));
      const build = (g, inputs) => g.op("MatMulInteger", [inputs.x, inputs.w ?? w, ...zeros]);
      await launchesOf(fed ? { x, w } : { x }, build, EXACT, symbolic && a.length < 2);
    }),
  );
});

test.runIf(hasCompiler)("MatMulInteger is exact on the native engine when only the weights fix the depth", async () => {
  const [x, w] = [seededBytes([2, 7], "int8"), seededBytes([7, 3], "int8", 2)];
  const model = buildModel({ x: Fact.tensor("int8", ["m", "depth"]) }, (g, { x }) => g.op("MatMulInteger", [x, w]));
  const [session, reference] = [
    await compile(model, { engine: "native" }),
    await compile(model, { engine: "reference" }),
  ];
  assertClose((await session.run({ x })).y0, (await reference.run({ x })).y0, EXACT);
  session.release();
});

test("ConvInteger is exact for any groups, padding and zero points", async () => {
  const cases = fc.record({
    types: fc.tuple(bytes, bytes),
    forms: fc.tuple(zeroForms, zeroForms),
    sizes: fc.tuple(size(3), fc.oneof(size(9), fc.constant(32)), size(18)),
    kernel: fc.constantFrom([1, 1], [3, 3], [2, 3]),
    stride: size(2),
    pad: fc.nat(2),
    symbolic: fc.boolean(),
  });
  await fc.assert(
    fc.asyncProperty(
      cases,
      async ({ types, forms, sizes: [group, channels, filters], kernel, stride, pad, symbolic }) => {
        const x = seededBytes([1, group * channels, 6, 5], types[0]);
        const w = seededBytes([group * filters, channels, ...kernel], types[1], 2);
        const zeros = [zeroOf(forms[0], types[0], []), zeroOf(forms[1], types[1], [group * filters])];
        const parameters = { group, strides: [stride, 1], pads: [pad, 0, 1, pad] };
        await launchesOf({ x }, (g, { x }) => g.op("ConvInteger", [x, w, ...zeros], parameters), EXACT, symbolic);
      },
    ),
    FEW,
  );
});

test.each([258, 259, 300])("a depthwise ConvInteger of %i taps is exact at its greatest sums", async (taps) => {
  const filled = (shape) => Tensor.scalar(255, "uint8").broadcastTo(shape).copy();
  const build = (g, { x }) => g.op("ConvInteger", [x, filled([5, 1, taps])], { group: 5 });
  await launchesOf({ x: filled([1, 5, 303]) }, build, EXACT);
});

test("the scale and the requantisation of a product are its epilogue", async () => {
  const [one, zero] = [Tensor.scalar(1), Tensor.scalar(3, "uint8")];
  const weights = [seededBytes([9, 20], "int8"), scales([20]), Tensor.scalar(0, "int8")];
  const build = (g, { x }) => g.op("QLinearMatMul", [x, one, zero, ...weights, one, zero]);
  const launches = await launchesOf({ x: seededBytes([5, 9], "uint8") }, build, EXACT);
  expect(launches.at(-1)).toEqual(expect.arrayContaining(["MatMulInteger", "Mul", "Round", "Clip"]));
});

const dequantised = (g, x, dtype, shape = [], axis = 0) =>
  g.op("DequantizeLinear", [x, scales(shape, 3), seededBytes(shape, dtype, 4)], { axis });

test.each([
  ["Conv", [1, 6, 4, 4], [6, 6, 3, 3], undefined, { pads: [1, 1, 1, 1] }, "ConvInteger"],
  ["Conv", [1, 6, 4, 4], [6, 6, 3, 3], 0, { strides: [2, 1] }, "ConvInteger"],
  ["Conv", [1, 6, 4, 4], [6, 6, 3, 3], 1, {}, "Conv"],
  ["MatMul", [2, 3, 6], [6, 6], 1, {}, "MatMulInteger"],
  ["MatMul", [2, 3, 6], [6, 6], 0, {}, "MatMul"],
  ["Gemm", [6, 3], [6, 6], 0, { transA: 1, transB: 1, alpha: 2, beta: 0.5 }, "MatMulInteger"],
  ["Gemm", [3, 6], [6, 6], 0, {}, "Gemm"],
  ["MatMul", [1, 40000], [40000, 1], undefined, {}, "com.microsoft.MatMulNBits"],
])(
  "a dequantised %s of %j and %j, with scales along axis %s and %j, runs as %s",
  async (type, input, weights, axis, parameters, op) => {
    const build = (g, { x }) => {
      const w = dequantised(g, seededBytes(weights, "int8"), "int8", axis === undefined ? [] : [6], axis);
      return g.op(type, [dequantised(g, x, "uint8"), w, ...(type === "MatMul" ? [] : [seededTensor([6])])], parameters);
    };
    expect((await launchesOf({ x: seededBytes(input, "uint8") }, build, CLOSE)).flat()).toContain(op);
  },
);

test.each([
  [[], 0],
  [[50], 0],
  [[30], 1],
])("a table with scales of shape %j along axis %i is gathered first", async (shape, axis) => {
  const build = (g, { i }) => g.op("Gather", [dequantised(g, seededBytes([50, 30], "uint8"), "uint8", shape, axis), i]);
  const launches = await launchesOf({ i: Tensor.from([3n, -1n, 0n, 49n], [2, 2]) }, build, EXACT);
  expect(launches.at(-1)).toContain("Mul");
});

const inBlocks = (g, dtype, hasZero, axis) => {
  const integers = (shape, seed) => seededTensor(shape, { dtype, seed, low: -8, high: dtype[0] === "u" ? 16 : 8 });
  const blocks = [40, 40].with(axis, 3);
  const inputs = [integers([40, 40], 1), scales(blocks), hasZero ? integers(blocks, 2) : undefined];
  return g.op("DequantizeLinear", inputs, { axis, block_size: 16 });
};

test.each(["int4", "uint4", "int8", "uint8"])(
  "blocks of %s are not dequantised ahead of their reader",
  async (dtype) => {
    for (const hasZero of [false, true]) {
      const multiply = (g, { x }) => g.op("MatMul", [x, inBlocks(g, dtype, hasZero, 0)]);
      expect(await launchesOf({ x: seededTensor([3, 40]) }, multiply, CLOSE)).toEqual([["com.microsoft.MatMulNBits"]]);
      for (const axis of [0, 1]) {
        const pick = (g, { i }) => g.op("Gather", [inBlocks(g, dtype, hasZero, 1 - axis), i], { axis });
        expect((await launchesOf({ i: Tensor.from([3n, -1n], [1, 2]) }, pick, EXACT)).at(-1)).toContain("Mul");
      }
    }
  },
);

test("GatherBlockQuantized unpacks only the chosen rows", async () => {
  const table = [seededBytes([50, 24], "uint8"), scales([50, 3]), seededBytes([50, 2], "uint8", 2)];
  const build = (g, { i }) => g.op("com.microsoft.GatherBlockQuantized", table.toSpliced(1, 0, i), { block_size: 16 });
  expect((await launchesOf({ i: Tensor.from([3n, 49n]) }, build, EXACT)).at(-1)).toContain("Mul");
});

test.each(["int8", "uint8"])("MaxPool takes %s", async (dtype) => {
  const build = (g, { x }) => g.op("MaxPool", [x], { kernel_shape: [2], dilations: [4], pads: [1, 1] });
  for (const length of [3, 9]) await launchesOf({ x: seededBytes([1, 5, length], dtype) }, build, EXACT);
});

test("MatMulNBits takes each form of zero point", async () => {
  const cases = fc.record({
    bits: fc.constantFrom(2, 4, 8),
    K: fc.constantFrom(16, 48, 96),
    N: size(35),
    rows: fc.constantFrom([], [1], [2, 5], [0]),
    zeros: fc.constantFrom("middle", "packed", "float"),
    symbolic: fc.boolean(),
  });
  await fc.assert(
    fc.asyncProperty(cases, async ({ bits, K, N, rows, zeros, symbolic }) => {
      const blocks = Math.ceil(K / 32);
      const zero = {
        packed: seededBytes([N * Math.ceil((blocks * bits) / 8)], "uint8", 2),
        float: seededTensor([N, blocks]),
      };
      const weights = [
        seededBytes([N, blocks, 4 * bits], "uint8"),
        scales([N * blocks]),
        zero[zeros],
        undefined,
        seededTensor([N]),
      ];
      const build = (g, { x }) => g.op("com.microsoft.MatMulNBits", [x, ...weights], { bits, K, N, block_size: 32 });
      await launchesOf({ x: seededTensor([...rows, K]) }, build, CLOSE, symbolic);
    }),
    FEW,
  );
});
