import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { optimize } from "../../passes/optimize.ts";
import { load } from "../../src/formats/load.ts";
import { toOnnx } from "../../src/formats/save.ts";
import { Fact } from "../../src/graph/fact.ts";
import { graphsOf, isStructural, storedValue } from "../../src/graph/op.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { int4 } from "../../src/quantize/int4/index.ts";
import { Matrix } from "../../src/quantize/int4/matrix.ts";
import { Moments, pairAt, SPAN, weightingOf } from "../../src/quantize/int4/moments.ts";
import { blockingOf, roundMatrix } from "../../src/quantize/int4/rounding.ts";
import { quantize } from "../../src/quantize/quantize.ts";
import { compileParts } from "../../src/runtime/compile.ts";
import { Session } from "../../src/runtime/session.ts";
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { Weight } from "../../src/tensor/weight.ts";
import { choose, loop } from "../support/control.js";
import { buildModel } from "../support/graphs.js";
import { seededTensor } from "../support/tensors.js";

const sum = (numbers) => numbers.reduce((total, n) => total + n, 0);
const mapped = (tensor, change) => Tensor.from(Array.from(tensor.numbers(), change), tensor.shape, tensor.dtype);

function decibels(got, wanted) {
  expect([got.dtype, got.shape]).toEqual([wanted.dtype, wanted.shape]);
  const values = got.numbers();
  const exact = [...wanted.numbers()];
  return 10 * Math.log10(sum(exact.map((x) => x * x)) / sum(exact.map((x, i) => (x - values[i]) ** 2)));
}

const nodesOf = (model) => graphsOf(model).flatMap((graph) => graph.order());
const typesOf = (model) => nodesOf(model).flatMap(({ op }) => (isStructural(op) ? [] : op.type));
const nodeOf = (model, type) => nodesOf(model).find(({ op }) => op.type === type);
const bytesOf = (model) => sum(nodesOf(model).map(({ op }) => storedValue(op)?.weight.byteLength ?? 0));

const NO_SAMPLES = { sampleCount: 0, isMadeUp: true, hasGivenInputs: false };

/** The form alone, so that no optimiser changes what it meets. The result has been through a file. */
async function rounded(source, options = {}, isChosen = () => true) {
  const quantiser = await int4.measure(source.clone().analyse(), isChosen, NO_SAMPLES, options);
  const write = async (layers) => (await load(toOnnx(quantiser.write(new Set(layers)).compact().analyse()))).analyse();
  return { ...quantiser, write, model: await write(quantiser.layers) };
}

/** The least decibels of any output. Four bits give about 24 on evenly spread weights. */
function fidelity(model, original, inputs) {
  const wanted = interpret(original, inputs);
  return Math.min(...interpret(model, inputs).map((got, index) => decibels(got, wanted[index])));
}

describe("rounding", () => {
  /** The weights that a rounded [depth, width] matrix stands for. */
  function restored(matrix, { blockSize = 32, dtype = "float32", inputs = [], hasZeros = true } = {}) {
    const [depth, width] = matrix.shape;
    const blocking = { ...blockingOf(depth, blockSize), ...(hasZeros ? {} : { zeroBytes: 0 }) };
    const weighting = weightingOf(depth, inputs, 0.01);
    const { codes, scales, zeros } = roundMatrix(new Matrix(Weight.of(matrix), false), blocking, dtype, weighting);
    const field = (bytes, start, index) => (bytes[start + (index >> 1)] >> (4 * (index % 2))) & 15;
    return mapped(matrix, (_, at) => {
      const [i, j] = [Math.floor(at / width), at % width];
      const block = Math.floor(i / blocking.blockSize);
      const zero = hasZeros ? field(zeros, j * blocking.zeroBytes, block) : 8;
      return (field(codes, j * blocking.codeBytes, i) - zero) * scales[j * blocking.blocks + block];
    });
  }

  test("the search beats a grid from the least weight to the greatest", () => {
    const matrix = mapped(seededTensor([32, 200]), (x) => x ** 3);
    const columns = range(200).map((j) => range(32).map((i) => matrix.numbers()[i * 200 + j]));
    const plain = mapped(matrix, (x, at) => {
      const [low, high] = [Math.min, Math.max].map((pick) => pick(...columns[at % 200]));
      const scale = (high - low) / 15;
      const zero = Math.round(-low / scale);
      return (Math.min(Math.round(x / scale) + zero, 15) - zero) * scale;
    });
    expect(decibels(restored(matrix), matrix)).toBeGreaterThan(decibels(plain, matrix) + 0.3);
  });

  test.each([true, false])("weights on a grid, zeros and equal weights come back (zero points: %s)", (hasZeros) => {
    const columnValues = [(i) => ((i % 16) - 8) / 4, () => 0, () => -3, (i) => (i === 5 ? 7 : 0)];
    const matrix = mapped(Tensor.zeros([48, 4]), (_, at) => columnValues[at % 4](at >> 2));
    expect(decibels(restored(matrix, { hasZeros }), matrix)).toBeGreaterThan(120);
  });

  test.each([
    ["float32", 1e-40],
    ["float32", 1e37],
    ["float16", 1e-5],
    ["float16", 8000],
  ])("%s weights of size %d keep their precision", (dtype, size) => {
    const matrix = seededTensor([64, 8], { dtype, low: -size, high: size });
    expect(decibels(restored(matrix, { dtype }), matrix)).toBeGreaterThan(22);
  });

  test("moments are the sums of products within each span, over every value added", () => {
    const channels = SPAN + 3;
    const x = seededTensor([70, channels]);
    const moments = new Moments(channels);
    moments.add(x);
    moments.add(x.reshape([2, 35, channels]));
    moments.add(Tensor.zeros([0, channels]));
    const at = (row, channel) => x.numbers()[row * channels + channel];
    for (const [channel, other] of [
      [0, 0],
      [63, 2],
      [66, 64],
    ]) {
      const expected = 2 * sum(range(70).map((row) => at(row, channel) * at(row, other)));
      expect(moments.sums[pairAt(channel, other % SPAN)]).toBeCloseTo(expected, 3);
    }
    expect(moments.rows).toBe(140);
  });

  test.each([0, Number.NaN, Number.POSITIVE_INFINITY, 1e30])("inputs of %d weigh all channels alike", (value) => {
    const matrix = seededTensor([40, 5]);
    const moments = new Moments(40);
    moments.add(Tensor.scalar(value, "float32").broadcastTo([3, 40]));
    expect(restored(matrix, { inputs: [moments] }).numbers()).toEqual(restored(matrix).numbers());
  });
});

describe.each([
  ["MatMulNBits", { standardOps: false }],
  ["DequantizeLinear", { standardOps: true }],
])("as %s", (type, options) => {
  const dtypes = fc.constantFrom("float32", "float16");
  const depths = fc.constantFrom(9, 16, 33, 75, 96, 300);
  const blockSizes = fc.constantFrom(16, 32, 128);

  test("MatMul and Gemm of any depth, with any attributes", async () => {
    const gemms = fc.record({
      transA: fc.nat(1),
      transB: fc.nat(1),
      alpha: fc.constantFrom(1, -0.5),
      beta: fc.constantFrom(1, 0, 2),
      bias: fc.constantFrom(undefined, [], [23], [6, 1]),
    });
    const property = async (dtype, depth, blockSize, { bias, ...gemm }, leading) => {
      const weight = seededTensor([depth, 23], { dtype, seed: 2 });
      const inputs = [gemm.transA ? [depth, 6] : [6, depth], [...leading, depth]].map((shape) =>
        seededTensor(shape, { dtype }),
      );
      const [a, b] = inputs.map(({ shape }) => Fact.tensor(dtype, shape));
      const original = buildModel({ a, b }, (g, x) => [
        g.op(
          "Gemm",
          [x.a, gemm.transB ? weight.transpose([1, 0]) : weight, bias && seededTensor(bias, { dtype })],
          gemm,
        ),
        g.op("MatMul", [x.b, seededTensor([depth, 60], { dtype, seed: 3 })]),
      ]);
      const { model } = await rounded(original, { ...options, blockSize });
      expect(typesOf(model).filter((name) => name === type)).toHaveLength(2);
      expect(fidelity(model, original, inputs)).toBeGreaterThan(20);
    };
    const leadingAxes = fc.constantFrom([], [2, 3]);
    await fc.assert(fc.asyncProperty(dtypes, depths, blockSizes, gemms, leadingAxes, property), { numRuns: 20 });
  });

  const HEADS = {
    none: () => [],
    "a Transpose": (g, x, table) => g.op("MatMul", [x, g.op("Transpose", [table])]),
    "a Gemm": (g, x, table) => g.op("Gemm", [x, table], { transB: 1 }),
    "a copy": (g, x, _, values) => g.op("MatMul", [x, values.transpose([1, 0])]),
    "a scaled copy": (g, x, _, values) => g.op("MatMul", [x, mapped(values.transpose([1, 0]), (w) => w * 0.3)]),
  };
  const tokens = Tensor.from([0, 299, -2, 7, 7, 150], [2, 3], "int64");
  const embedding = (head, depth, dtype = "float32") => {
    const values = seededTensor([300, depth], { dtype });
    const inputs = { ids: Fact.tensor("int64", ["batch", "length"]), x: Fact.tensor(dtype, ["rows", depth]) };
    return buildModel(inputs, (g, { ids, x }) => {
      const table = g.constant(values);
      return [g.op("Gather", [table, ids]), HEADS[head](g, x, table, values)].flat();
    });
  };

  test.each(Object.keys(HEADS))("a table whose output layer is %s is stored once", async (head) => {
    for (const [depth, dtype] of [
      [64, head === "a scaled copy" ? "float32" : "float16"],
      [75, "float32"],
    ]) {
      const original = embedding(head, depth, dtype);
      const { model, layers, write } = await rounded(original, options);
      expect(layers).toHaveLength(1);
      expect(bytesOf(model)).toBeLessThan(300 * depth * 0.85);
      expect(bytesOf(await write([]))).toBe(bytesOf(original));
      expect(fidelity(model, original, [tokens, seededTensor([2, depth], { dtype })])).toBeGreaterThan(20);
    }
  });

  test("optimize leaves a tied table packed, and a session runs it on kernels", async () => {
    const original = embedding("a Transpose", 128);
    const { model: written } = await rounded(original, options);
    const { model } = optimize(written);
    expect(bytesOf(model)).toBeLessThanOrEqual(bytesOf(written));

    const { ports, runnable, engine } = compileParts(model, { threads: 1 });
    const calls = [];
    engine.watcher = { begin() {}, end: (call) => calls.push(call) };
    const session = new Session(ports, runnable);
    const feeds = { ids: tokens, x: seededTensor([2, 128]) };
    const { y0, y1 } = await session.run(feeds);
    session.release();
    const wanted = interpret(written, Object.values(feeds));
    expect(Math.min(decibels(y0, wanted[0]), decibels(y1, wanted[1]))).toBeGreaterThan(40);
    expect(calls.filter(({ kind }) => kind === "interpret")).toEqual([]);
  });

  test("a weight that two branches read is stored once, in a form that onnxruntime gets right", async () => {
    const weight = seededTensor([64, 50]);
    const original = buildModel({ flag: Fact.tensor("bool", []), x: [3, 64] }, (g, { flag, x }) =>
      choose(
        g,
        flag,
        [x, g.constant(weight)],
        (inner, operands) => inner.op("MatMul", operands),
        (inner, [outer]) => inner.op("MatMul", [inner.op("Relu", [outer]), weight]),
      ),
    );
    const { model } = await rounded(original, options);
    expect(bytesOf(model)).toBe(50 * (32 + 2 * 4 + 1));
    const { attributes } = nodeOf(model, type).op;
    expect([attributes.get("accuracy_level"), attributes.get("axis")?.value]).toEqual([
      undefined,
      options.standardOps ? -2 : undefined,
    ]);
    for (const flag of [true, false]) {
      expect(fidelity(model, original, [Tensor.scalar(flag), seededTensor([3, 64], { seed: 4 })])).toBeGreaterThan(20);
    }
  });
});

test("products may use integers, and a table of an odd number of blocks has no zero points", async () => {
  const operandsFor = async (depth) => {
    const original = buildModel({ ids: Fact.tensor("int32", [2]), x: [1, depth] }, (g, { ids, x }) => [
      g.op("Gather", [seededTensor([20, depth]), ids]),
      g.op("MatMul", [x, seededTensor([depth, 5])]),
    ]);
    const { model } = await rounded(original);
    expect(nodeOf(model, "MatMulNBits").op.attributes.get("accuracy_level").value).toBe(4);
    return ["GatherBlockQuantized", "MatMulNBits"].map((type) => nodeOf(model, type).inputs.length);
  };
  expect([await operandsFor(64), await operandsFor(96)]).toEqual([
    [4, 4],
    [3, 4],
  ]);
});

test("a weight that is stored as float16 and cast is rounded, and a Gemm's transposed input is measured", async () => {
  const half = seededTensor([40, 30], { dtype: "float16" });
  const original = buildModel({ x: [40, "rows"] }, (g, { x }) =>
    g.op("Gemm", [x, g.op("Cast", [half], { to: 1 })], { transA: 1 }),
  );
  // Only the first channel is ever other than 0.
  const x = mapped(seededTensor([40, 200]), (value, at) => (at < 200 ? value : 0));
  const watch = async (model, _, watcher) => watcher(model, model.inputs[0].outlet, x);
  const { layers, write } = await int4.measure(original, () => true, { hasGivenInputs: true, watch }, {});
  const informed = write(new Set(layers)).compact().analyse();
  expect(bytesOf(informed)).toBe(30 * (32 + 2 * 4 + 1));
  expect(fidelity(informed, original, [x])).toBeGreaterThan(
    fidelity((await rounded(original)).model, original, [x]) + 3,
  );
});

test("a matrix that differs from a table in one element is not tied to it", async () => {
  const table = seededTensor([40, 32]);
  const nearly = mapped(table.transpose([1, 0]), (w, at) => (at === 1279 ? w * 0.9 : w));
  const original = buildModel({ ids: Fact.tensor("int64", [2]), x: [1, 32] }, (g, { ids, x }) => [
    g.op("Gather", [table, ids]),
    g.op("MatMul", [x, nearly]),
  ]);
  expect((await rounded(original)).layers).toHaveLength(2);
});

test("a table stays as it is if its output layer does, and so does one of rotary positions", async () => {
  const cosines = mapped(Tensor.zeros([40, 32]), (_, at) => Math.cos((at >> 5) / (1 + (at % 32))));
  const original = buildModel({ ids: Fact.tensor("int64", [2]), x: [2, 32] }, (g, { ids, x }) => {
    const table = g.constant(seededTensor([40, 32]));
    return [
      g.op("Gather", [table, ids]),
      g.op("Gemm", [x, table], { transB: 1 }),
      g.op("Mul", [x, g.op("Unsqueeze", [g.op("Gather", [cosines, ids]), [0]])]),
    ];
  });
  const { layers, notes } = await rounded(original, {}, ({ node }) => node.op.type !== "Gemm");
  expect(layers).toEqual([]);
  expect(notes).toEqual([expect.stringMatching(/\(Gather\) stays as it is: another node reads the table as floats/)]);
});

test.each([
  ["float32 and float16, not float64", seededTensor([32, 4], { dtype: "float64" })],
  ["too narrow", seededTensor([2, 40])],
  ["not a matrix", seededTensor([2, 32, 4])],
  ["not finite", mapped(seededTensor([32, 4]), (w, at) => (at === 9 ? Number.NaN : w))],
  ["not finite", mapped(seededTensor([32, 4]), (w, at) => (at === 9 ? Number.NEGATIVE_INFINITY : w))],
  ["near the limit", seededTensor([32, 4], { dtype: "float16", low: -65000, high: 65000 })],
])("a weight is declined with the note %j", async (reason, weight) => {
  const x = Fact.tensor(weight.dtype, [3, weight.shape.at(-2)]);
  const { layers, notes } = await rounded(buildModel({ x }, (g, inputs) => g.op("MatMul", [inputs.x, weight])));
  expect([layers, notes]).toEqual([[], [expect.stringContaining(reason)]]);
});

describe("through quantize", () => {
  /** Inputs whose 80 channels are mixtures of 6 signals. */
  const correlated = (seed) => {
    const mix = buildModel({}, (g) => g.op("MatMul", [seededTensor([50, 6], { seed }), seededTensor([6, 80])]));
    return interpret(mix, [])[0];
  };
  const weight = seededTensor([80, 80], { low: -0.2, high: 0.2 });
  const LAYERS = {
    "a product": (g, x) => g.op("MatMul", [x, weight]),
    "a product in a loop": (g, x) =>
      loop(g, { trips: g.op("Size", [g.op("NonZero", [g.op("ReduceMax", [x])])]), state: [x] }, (inner, [, go, h]) => [
        go,
        inner.op("MatMul", [h, weight]),
      ]),
  };

  test.each(Object.keys(LAYERS))("samples make %s more accurate on other inputs like them", async (name) => {
    const original = buildModel({ x: ["rows", 80] }, (g, { x }) => LAYERS[name](g, x));
    const samples = [2, 3, 4].map((seed) => ({ x: correlated(seed) }));
    const { model: blind } = await quantize(original, { to: "int4" });
    const { model: informed } = await quantize(original, { to: "int4", samples });
    const trial = [correlated(9)];
    expect(fidelity(informed, original, trial)).toBeGreaterThan(fidelity(blind, original, trial) + 2);
  });

  test("samples that lack an input are still used", async () => {
    const original = buildModel({ x: ["rows", 80], other: [2] }, (g, { x, other }) => [
      g.op("MatMul", [x, weight]),
      g.op("Neg", [other]),
    ]);
    const sample = { x: correlated(2) };
    const bytesWith = async (samples) => toOnnx((await quantize(original, { to: "int4", samples })).model);
    expect(await bytesWith([sample])).toEqual(await bytesWith([{ ...sample, other: seededTensor([2]) }]));
    expect(await bytesWith([sample])).not.toEqual(await bytesWith([]));
  });

  test("the opset is raised only for standard ops, and the same input gives the same bytes", async () => {
    const original = buildModel({ x: ["rows", 80] }, (g, { x }) => g.op("MatMul", [x, weight]), { opset: 11 });
    const options = { to: "int4", blockSize: 16, samples: [{ x: correlated(2) }] };
    const { model } = await quantize(original, options);
    expect(model.opsets.get("")).toBe(11);
    expect(nodeOf(model, "MatMulNBits").op.attributes.get("block_size").value).toBe(16);
    expect(toOnnx((await quantize(original, options)).model)).toEqual(toOnnx(model));
    expect((await quantize(original, { ...options, standardOps: true })).model.opsets.get("")).toBe(21);
    await expect(quantize(original, { to: "int4", blockSize: 48 })).rejects.toThrow("one of 16, 32, 64, 128, 256");
  });
});
