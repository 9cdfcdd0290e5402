import { describe, expect, test } from "vitest";
import { optimize } from "../../passes/optimize.ts";
import { load } from "../../src/formats/load.ts";
import { toOnnx } from "../../src/formats/save.ts";
import { Fact } from "../../src/graph/fact.ts";
import { graphsOf, storedValue } from "../../src/graph/op.ts";
import { Interpreter, interpret } from "../../src/interpreter/interpreter.ts";
import { quantize } from "../../src/quantize/quantize.ts";
import { gridFor } from "../../src/quantize/static/grids.ts";
import { staticInt8 } from "../../src/quantize/static/index.ts";
import { Recorder, UNBOUNDED } from "../../src/quantize/static/statistics.ts";
import { range, sizeOf } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { assertClose } from "../support/close.js";
import { choose, loop } from "../support/control.js";
import { buildModel } from "../support/graphs.js";
import { seededTensor } from "../support/tensors.js";

const changed = (tensor, change) => Tensor.from(Array.from(tensor.numbers(), change), tensor.shape);

/** Weights that keep activations at about the size of their inputs. */
function weights(shape, seed, terms = sizeOf(shape.slice(1))) {
  const limit = Math.sqrt(3 / terms);
  return seededTensor(shape, { seed, low: -limit, high: limit });
}
const matrix = (rows, columns, seed) => weights([rows, columns], seed, rows);

/** A weight whose entries along an axis are multiplied by powers of 2, over a range of 2^6. */
function uneven(tensor, axis, sign = 1) {
  const run = sizeOf(tensor.shape.slice(axis + 1));
  return changed(tensor, (value, i) => value * 2 ** (sign * (((Math.floor(i / run) % tensor.shape[axis]) % 7) - 3)));
}

const samplesOf = (shape, count = 4, first = 100) =>
  range(count).map((i) => [seededTensor(shape, { seed: first + i })]);

function calibrationOn(samples) {
  async function watch(model, wants, watcher) {
    class Watching extends Interpreter {
      run(graph, inputs, captures) {
        return super.run(
          graph,
          inputs,
          captures,
          (outlet, value) => wants(graph, outlet) && watcher(graph, outlet, value),
        );
      }
    }
    for (const inputs of samples) new Watching().run(model, inputs);
  }
  return { sampleCount: samples.length, isMadeUp: false, hasGivenInputs: true, watch };
}

/** The form alone, so that no optimiser changes what it meets. What it writes has been through a file. */
async function inBytes(source, samples, isChosen = () => true) {
  const { layers, notes, write } = await staticInt8.measure(
    source.clone().analyse(),
    isChosen,
    calibrationOn(samples),
    {},
  );
  const written = async (chosen) => (await load(toOnnx(write(new Set(chosen)).compact().analyse()))).analyse();
  return { layers, notes, written, model: await written(layers) };
}

/** The least ratio of signal to error of any output. */
function decibelsOf(model, source, inputs) {
  const results = interpret(model, inputs);
  const ratios = interpret(source, inputs).map((wanted, index) => {
    expect(results[index].shape).toEqual(wanted.shape);
    const got = results[index].numbers();
    const energy = (term) => wanted.numbers().reduce((sum, value, i) => sum + term(value, i) ** 2, 0);
    return energy((value) => value) / energy((value, i) => value - got[i]);
  });
  return 10 * Math.log10(Math.min(...ratios));
}

const allNodes = (model) => graphsOf(model).flatMap((graph) => graph.order());
const ofType = (model, type) => allNodes(model).filter(({ op }) => op.type === type);
const makers = (model, node) => node.sources().map((source) => model.node(source.node).op.type);
const readers = (model, node) => node.outputs[0].successors.map((inlet) => model.node(inlet.node).op.type);
const storedOf = (model, dtype, shape) =>
  allNodes(model).flatMap(({ op }) => {
    const weight = storedValue(op)?.weight;
    return weight?.dtype === dtype && `${weight.shape}` === `${shape}` ? weight.tensor() : [];
  });

const conv = (g, x, filter, attributes = {}) =>
  g.op("Conv", [x, filter, seededTensor([filter.shape[0]], { low: -0.01, high: 0.01 })], attributes);
const IMAGE = [1, 8, 6, 6];
const PADDED = { pads: [1, 1, 1, 1] };

describe("ranges", () => {
  const values = (seed, count = 2000) => seededTensor([count], { seed });
  const withFirst = (tensor, count, value) => changed(tensor, (own, i) => (i < count ? value : own));
  function gridOf(runs, bounds = UNBOUNDED) {
    const recorder = new Recorder(undefined, bounds);
    for (const run of runs) recorder.record(run);
    return gridFor(recorder.statistics(), bounds, runs.length);
  }
  const topOf = ({ scale, zero }) => (255 - zero) * scale;

  test("leave room after one sample, and little after many", () => {
    expect(topOf(gridOf([values(1, 50)]))).toBeGreaterThan(2.4);
    const top = topOf(gridOf(range(40).map((seed) => values(seed + 1))));
    expect(top).toBeGreaterThan(1.95);
    expect(top).toBeLessThan(2.05);
  });

  test("clip a thin tail where that lessens the error", () => {
    const runs = range(20).map((seed) => withFirst(values(seed + 1, 50_000), seed === 0 ? 1 : 0, 7));
    expect(topOf(gridOf(runs))).toBeLessThan(6.9);
  });

  test("are not set by an outlying sample", () => {
    const runs = range(5).map((seed) => withFirst(values(seed + 1), seed === 2 ? 1 : 0, 300));
    expect(topOf(gridOf(runs))).toBeLessThan(2.3);
  });

  test("reach the loud samples where those are not rare", () => {
    const runs = range(6).map((seed) => changed(values(seed + 1), (value) => (seed < 2 ? 20 * value : value)));
    expect(topOf(gridOf(runs))).toBeGreaterThan(39);
  });

  test.each([-1e4, -3e38, -Infinity, Number.NaN])("do not exist for a tensor that is masked with %d", (mask) => {
    expect(gridOf([withFirst(values(1), 1500, mask), withFirst(values(2), 10, mask)])).toBeUndefined();
  });

  test("stay within a Clip's limits, so that a runtime can drop the Clip", () => {
    const { scale, zero } = gridOf([changed(values(1), (value) => 5 * value)], { low: [0], high: [6] });
    expect(zero).toBe(0);
    expect(Math.fround(255 * scale)).toBeLessThanOrEqual(6);
    expect(255 * scale).toBeGreaterThan(5.99);
  });

  test("end where the activation that follows is flat", async () => {
    const filter = changed(weights([8, 8, 1, 1], 1), (value) => 10 * value);
    const source = buildModel({ x: IMAGE }, (g, { x }) => g.op("HardSwish", [conv(g, x, filter)]));
    const { model } = await inBytes(source, samplesOf(IMAGE));
    const [, scale, zero] = ofType(model, "QuantizeLinear")[1].inputs.map((x) =>
      model.fact(x).constant?.tensor().get(),
    );
    expect(-zero * scale).toBeGreaterThan(-3.6);
    expect(-zero * scale).toBeLessThan(-2.8);
  });
});

describe("a residual network", () => {
  const source = buildModel({ x: ["n", 8, 6, 6] }, (g, { x }) => {
    const pooled = g.op("MaxPool", [g.op("Relu", [conv(g, x, weights([8, 8, 3, 3], 1), PADDED)])], {
      kernel_shape: [2, 2],
    });
    const sum = g.op("Relu", [g.op("Add", [pooled, conv(g, pooled, weights([8, 8, 3, 3], 2), PADDED)])]);
    const rows = g.op("Flatten", [conv(g, sum, weights([4, 8, 1, 1], 3))]);
    return g.op("Softmax", [g.op("Gemm", [rows, weights([10, 100], 4), seededTensor([10])], { transB: 1 })]);
  });
  const unseen = [seededTensor([3, 8, 6, 6], { seed: 99 })];

  test("stays in bytes from layer to layer, and ends in floats", async () => {
    const { model, notes } = await inBytes(source, samplesOf(IMAGE));
    expect(notes).toEqual([]);
    for (const node of ["Conv", "Gemm", "Add", "MaxPool"].flatMap((type) => ofType(model, type))) {
      expect(new Set(makers(model, node))).toEqual(new Set(["DequantizeLinear"]));
    }
    for (const node of ofType(model, "Relu")) expect(readers(model, node)).toEqual(["QuantizeLinear"]);
    expect(ofType(model, "Conv").flatMap((node) => readers(model, node))).toEqual([
      "Relu",
      "QuantizeLinear",
      "QuantizeLinear",
    ]);
    expect(readers(model, ofType(model, "Gemm")[0])).toEqual(["Softmax"]);
    expect(decibelsOf(model, source, unseen)).toBeGreaterThan(28);
  });

  test("can have any one layer in floats, which then reads no DequantizeLinear", async () => {
    const { layers, written } = await inBytes(source, samplesOf(IMAGE));
    for (const kept of layers) {
      const model = await written(layers.filter((layer) => layer !== kept));
      let node = model.findNode(kept.node.name);
      expect(makers(model, node)[1]).toBe("Initializer");
      while (["MaxPool", "Flatten"].includes(makers(model, node)[0])) node = model.node(node.input().node);
      expect(makers(model, node)[0]).not.toBe("DequantizeLinear");
      expect(decibelsOf(model, source, unseen)).toBeGreaterThan(28);
    }
  });

  test("comes out the same twice, and the optimiser leaves its weights in bytes", async () => {
    const samples = samplesOf(IMAGE, 2).map(([x]) => ({ x }));
    const [first, second] = [
      await quantize(source, { to: "int8", samples }),
      await quantize(source, { to: "int8", samples }),
    ];
    expect(toOnnx(first.model)).toEqual(toOnnx(second.model));
    expect(first.report.layers.map(({ decibels }) => decibels > 30)).toEqual([true, true, true, true]);
    expect(storedOf(optimize(first.model).model, "int8", [8, 8, 3, 3])).toHaveLength(2);
  });
});

describe("rescaling", () => {
  const wide = (g, x) => g.op("Conv", [x, uneven(weights([8, 8, 1, 1], 1), 0), uneven(weights([8], 5, 30), 0)]);
  const narrow = (g, x) => conv(g, x, uneven(weights([8, 8, 1, 1], 2), 1, -1));
  const narrowRows = (g, x) => g.op("MatMul", [x, uneven(matrix(8, 8, 2), 0, -1)]);
  const channelsLast = (g, x) => g.op("Transpose", [x], { perm: [0, 2, 3, 1] });
  const gain = uneven(seededTensor([8], { low: 1, high: 1.5 }), 0);

  /** Each has channels that differ by 36 dB, with the number of Muls that it may gain. */
  const cases = {
    "a Relu and a pool": [
      0,
      (g, x) => narrow(g, g.op("MaxPool", [g.op("Relu", [wide(g, x)])], { kernel_shape: [2, 2] })),
    ],
    "a sum of two layers": [0, (g, x) => narrow(g, g.op("Add", [wide(g, x), g.op("LeakyRelu", [wide(g, x)])]))],
    "a Transpose and a Reshape": [0, (g, x) => narrowRows(g, g.op("Reshape", [channelsLast(g, wide(g, x)), [-1, 8]]))],
    "a mean": [0, (g, x) => narrowRows(g, channelsLast(g, g.op("ReduceMean", [wide(g, x)], { axes: [3] })))],
    "a normalisation": [
      0,
      (g, x) => narrowRows(g, g.op("LayerNormalization", [channelsLast(g, x), gain, uneven(weights([8], 3, 30), 0)])),
    ],
    "a depthwise filter": [0, (g, x) => conv(g, wide(g, x), uneven(weights([8, 1, 3, 3], 2), 0, -1), { group: 8 })],
    "an op that cannot pass a factor on": [2, (g, x) => narrow(g, g.op("Abs", [wide(g, x)]))],
  };
  test.each(Object.keys(cases))("evens out channels across %s", async (name) => {
    const [muls, build] = cases[name];
    const source = buildModel({ x: IMAGE }, (g, { x }) => build(g, x));
    const { model, written } = await inBytes(source, samplesOf(IMAGE, 24));
    const unseen = [seededTensor(IMAGE)];
    const floats = await written([]);
    assertClose(interpret(floats, unseen)[0], interpret(source, unseen)[0], { atol: 1e-5 });
    expect(ofType(floats, "Mul")).toHaveLength(muls);
    expect(decibelsOf(model, source, unseen)).toBeGreaterThan(27);
  });

  test("leaves what other readers and the caller see as it was", async () => {
    const source = buildModel({ x: IMAGE }, (g, { x }) => {
      const [first, second] = [g.op("Relu", [wide(g, x)]), g.op("Relu", [wide(g, x)])];
      return [narrow(g, first), g.op("Tanh", [first]), narrow(g, second), second];
    });
    const floats = await (await inBytes(source, samplesOf(IMAGE, 8))).written([]);
    expect(ofType(floats, "Mul")).toHaveLength(1);
    expect(decibelsOf(floats, source, [seededTensor(IMAGE)])).toBeGreaterThan(110);
  });

  test("does not take chance differences between a few values for those of the channels", async () => {
    const source = buildModel({ x: [4, 64] }, (g, { x }) => g.op("MatMul", [g.op("Pow", [x, 3]), matrix(64, 8, 1)]));
    const floats = await (await inBytes(source, samplesOf([4, 64], 1))).written([]);
    expect(ofType(floats, "Mul")).toEqual([]);
  });
});

describe("weights and biases", () => {
  const ROWS = [16, 32];
  const linear = (w, b) => buildModel({ x: ["n", 32] }, (g, { x }) => g.op("Add", [g.op("MatMul", [x, w]), b]));

  test("no two neighbours along a sum can saturate 16 bits", async () => {
    const source = buildModel({ x: [1, 3, 6, 6] }, (g, { x }) => conv(g, x, weights([8, 3, 2, 2], 1)));
    const [filter] = storedOf((await inBytes(source, samplesOf([1, 3, 6, 6]))).model, "int8", [8, 3, 2, 2]);
    const terms = filter.transpose([0, 2, 3, 1]).numbers();
    const pairs = range(terms.length / 2).map((i) => Math.abs(terms[2 * i] + terms[2 * i + 1]));
    expect(Math.max(...pairs)).toBeLessThanOrEqual(128);
    expect(Math.max(...pairs)).toBeGreaterThan(125);
  });

  test.each([0, 1e-12, 1e-40])("a bias survives beside weights of %d", async (size) => {
    const source = linear(
      changed(matrix(32, 4, 1), (value) => value * size),
      Tensor.from([1000, -3, 0.001, 0]),
    );
    const { model } = await inBytes(source, samplesOf(ROWS));
    expect(storedOf(model, "int32", [4])).toHaveLength(1);
    const unseen = [seededTensor(ROWS)];
    assertClose(interpret(model, unseen)[0], interpret(source, unseen)[0]);
  });

  test("the bias makes up for the mean error of the weights", async () => {
    // Each small weight is under half a step, so all of them round to 0.
    const source = linear(
      changed(matrix(32, 4, 1), (_, i) => (i < 4 ? 1.27 : 0.004)),
      Tensor.zeros([4]),
    );
    const inputs = (seed) => [seededTensor([64, 32], { seed, low: 1, high: 2 })];
    const { model } = await inBytes(source, [inputs(1), inputs(2)]);
    expect(decibelsOf(model, source, inputs(3))).toBeGreaterThan(40);
  });

  test("a tied table is stored once, and only the rows that are looked up become floats", async () => {
    const source = buildModel({ ids: Fact.tensor("int64", [6]) }, (g, { ids }) => {
      const table = g.constant(uneven(matrix(80, 16, 1), 0));
      return g.op("MatMul", [g.op("Tanh", [g.op("Gather", [table, ids])]), g.op("Transpose", [table])]);
    });
    const ids = (first) => [
      Tensor.from(
        range(6).map((i) => first + i),
        [6],
        "int64",
      ),
    ];
    const { model } = await inBytes(source, [ids(0), ids(20), ids(40)]);
    expect([storedOf(model, "int8", [80, 16]).length, storedOf(model, "float32", [80, 16]).length]).toEqual([1, 0]);
    for (const node of ofType(model, "Gather")) expect(makers(model, node)[0]).not.toBe("DequantizeLinear");
    expect(decibelsOf(model, source, ids(-6))).toBeGreaterThan(30);
  });

  test("a large addend is stored as bytes, unless it is a mask with small values beside it", async () => {
    const positions = seededTensor(ROWS, { seed: 2 });
    for (const [addend, count] of [
      [positions, 1],
      [changed(positions, (value, i) => (i % 2 ? -1e4 : value)), 0],
    ]) {
      const source = linear(matrix(32, 32, 1), addend);
      const { model } = await inBytes(source, samplesOf(ROWS));
      expect(storedOf(model, "int8", ROWS)).toHaveLength(count);
      expect(decibelsOf(model, source, [seededTensor(ROWS)])).toBeGreaterThan(35);
    }
  });

  test("a large MatMul with a bias becomes a Gemm that takes any sizes", async () => {
    const source = buildModel({ x: ["n", "t", 256] }, (g, { x }) =>
      g.op("Add", [seededTensor([256]), g.op("MatMul", [x, matrix(256, 256, 1)])]),
    );
    const { model } = await inBytes(source, samplesOf([1, 4, 256], 2));
    expect(makers(model, ofType(model, "Gemm")[0])).toEqual(new Array(3).fill("DequantizeLinear"));
    expect(decibelsOf(model, source, [seededTensor([2, 3, 256])])).toBeGreaterThan(35);
    expect(interpret(model, [Tensor.zeros([2, 0, 256])])[0].shape).toEqual([2, 0, 256]);
  });

  const others = {
    "a Gemm with factors": [
      [16, 32],
      (g, x) => g.op("Gemm", [x, matrix(32, 4, 1), seededTensor([4])], { alpha: 2, beta: 3 }),
    ],
    "a Gemm of a transposed input": [[32, 16], (g, x) => g.op("Gemm", [x, matrix(32, 4, 1)], { transA: 1 })],
    "a MatMul of a vector": [[32], (g, x) => g.op("MatMul", [x, matrix(32, 16, 1)])],
    "a MatMul whose weight comes first": [[32, 4], (g, x) => g.op("MatMul", [matrix(16, 32, 1), x])],
    "a MatMul by a batch of weights": [[2, 4, 32], (g, x) => g.op("MatMul", [x, weights([2, 32, 16], 1)])],
    "a ConvTranspose in groups": [
      IMAGE,
      (g, x) => g.op("ConvTranspose", [x, weights([8, 3, 2, 2], 1), weights([6], 2)], { group: 2 }),
    ],
  };
  test.each(Object.keys(others))("%s comes out right", async (name) => {
    const [shape, build] = others[name];
    const source = buildModel({ x: shape }, (g, { x }) => build(g, x));
    const { model, layers } = await inBytes(source, samplesOf(shape));
    expect(layers).toHaveLength(1);
    expect(decibelsOf(model, source, [seededTensor(shape)])).toBeGreaterThan(33);
  });

  const declined = {
    "huge or infinite": ["float32", changed(matrix(32, 4, 1), (value, i) => (i === 0 ? Infinity : value)), "Relu"],
    "are float64": ["float64", matrix(32, 4, 1).cast("float64"), "Relu"],
    "not learned ones": ["float32", changed(matrix(32, 4, 1), (_, i) => i % 3), "Floor"],
  };
  test.each(Object.keys(declined))("a layer is declined if its weights %s", async (reason) => {
    const [dtype, w, next] = declined[reason];
    const source = buildModel({ x: Fact.tensor(dtype, ROWS) }, (g, { x }) => g.op(next, [g.op("MatMul", [x, w])]));
    const { layers, notes } = await inBytes(source, [[seededTensor(ROWS, { dtype })]]);
    expect([layers, notes]).toEqual([[], [expect.stringContaining(reason)]]);
  });
});

describe("what samples cannot calibrate", () => {
  test("a masked input stays in floats", async () => {
    const source = buildModel({ x: [8, 32] }, (g, { x }) =>
      g.op("Slice", [g.op("MatMul", [x, matrix(32, 8, 1)]), [0], [4]]),
    );
    const masked = (seed) => [changed(seededTensor([8, 32], { seed }), (value, i) => (i < 128 ? value : -1e9))];
    const { model, notes } = await inBytes(source, [masked(1), masked(2)]);
    expect(notes).toEqual([expect.stringContaining("holds a mask")]);
    expect(decibelsOf(model, source, masked(3))).toBeGreaterThan(38);
  });

  test("bodies share one copy of a weight, and a branch that no sample takes computes in floats", async () => {
    const source = buildModel({ x: [4, 32], flag: Fact.tensor("bool", []) }, (g, { x, flag }) => {
      const w = g.constant(matrix(32, 32, 1));
      const layer = (inner, [input, weight]) => inner.op("Tanh", [inner.op("MatMul", [input, weight])]);
      const trips = g.constant(Tensor.scalar(2n));
      const [looped] = loop(g, { trips, state: [x], captures: [w] }, (inner, [, going, state], [weight]) => [
        going,
        layer(inner, [state, weight]),
      ]);
      return choose(g, flag, [looped, w], layer, layer);
    });
    const inputs = (seed, flag) => [seededTensor([4, 32], { seed }), Tensor.scalar(flag)];
    const { model, notes } = await inBytes(source, [inputs(1, true), inputs(2, true)]);
    expect(notes).toEqual([expect.stringContaining("no sample")]);
    expect([storedOf(model, "int8", [32, 32]).length, storedOf(model, "float32", [32, 32]).length]).toEqual([1, 0]);
    expect(ofType(model, "QuantizeLinear")).toHaveLength(2);
    for (const flag of [true, false]) expect(decibelsOf(model, source, inputs(3, flag))).toBeGreaterThan(28);
  });
});
