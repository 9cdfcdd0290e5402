import { describe, expect, test } from "vitest";
import { costOf } from "../../src/analysis/cost.ts";
import * as D from "../../src/dims/index.ts";
import { Fact, load, optimize, stream, Tensor, toOnnx } from "../../src/index.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { concatenate } from "../../src/ops/layout/copy.ts";
import { assertClose } from "../support/close.js";
import { buildModel } from "../support/graphs.js";
import { expectSameStream, signalFor } from "../support/streams.js";
import { seededTensor } from "../support/tensors.js";

const END = Number.MAX_SAFE_INTEGER;
const weight = (...shape) => seededTensor(shape, { seed: 3 + shape.length, low: -0.5, high: 0.5 });
const floats = (...values) => Tensor.from(values, undefined, "float32");
const over = (build, options) => buildModel({ x: [1, 2, "T"] }, (g, { x }) => build(g, x), options);
const conv = (g, x, taps, parameters) => g.op("Conv", [x, weight(2, 2, taps), weight(2)], parameters);
const pad = (g, x, before, after, mode) => g.op("Pad", [x, [0, 0, before, 0, 0, after]], { mode });
const lengthOf = (g, x) => g.op("Shape", [x], { start: 2, end: 3 });
const gru = (g, x, rest = [], parameters = {}) =>
  g.ops(
    "GRU",
    [g.op("Transpose", [x], { perm: [2, 0, 1] }), weight(1, 9, 2), weight(1, 9, 3), weight(1, 18), ...rest],
    { hidden_size: 3, ...parameters },
    2,
  );

function emphasised(g, x, first) {
  const earlier = g.op("Mul", [g.op("Slice", [x, [0], [-1], [2]]), 0.97]);
  return g.op("Concat", [first, g.op("Sub", [g.op("Slice", [x, [1], [END], [2]]), earlier])], { axis: 2 });
}

/** Runs steps as a caller without the library does. `states` may start from other values than zeros. */
function runSteps(model, chunks, states = {}) {
  const held = new Map(Object.entries(states));
  const zeros = ({ dtype, shape }) => Tensor.zeros(shape, dtype);
  return chunks.map((x) => {
    const feeds = model.inputs.map(({ name, outlet }) =>
      name === "x" ? x : (held.get(name) ?? zeros(model.fact(outlet))),
    );
    const [y, ...next] = interpret(model, feeds);
    for (const [index, value] of next.entries()) held.set(model.outputs[index + 1].name.replace("next_", ""), value);
    return y;
  });
}

describe("the result", () => {
  const original = over((g, x) => conv(g, g.op("Relu", [conv(g, x, 3, { pads: [1, 1] })]), 5, { pads: [2, 2] }));

  test("keeps the contract through a file, and leaves its argument as it was", async () => {
    original.properties = { notes: { metadata: [["author", "someone"]] } };
    const before = await toOnnx(original);
    const model = (await load(await toOnnx(stream(original, { along: "T", chunk: 2 }).model))).analyse();
    expect(await toOnnx(original)).toEqual(before);
    const metadata = new Map(model.properties.notes.metadata);
    expect(metadata.get("author")).toBe("someone");
    expect(JSON.parse(metadata.get("tgc.stream"))).toEqual({ outputs: { y0: { axis: 2, delay: 3 } } });
    const states = model.inputs.slice(1).map((_, index) => `state_${index}`);
    expect(model.inputs.map(({ name }) => name)).toEqual(["x", ...states]);
    expect(model.outputs.map(({ name }) => name)).toEqual(["y0", ...states.map((name) => `next_${name}`)]);
    const { x } = signalFor(original, 12);
    const chunks = [0, 2, 4, 6, 8, 10].map((start) => x.slice(2, start, 2));
    assertClose(concatenate(runSteps(model, chunks), 2).slice(2, 3, 9), interpret(original, [x])[0].slice(2, 0, 9));
  });

  test("gives the same frames after 2^40 chunks as after ten", () => {
    const mirrored = over((g, x) => conv(g, pad(g, conv(g, x, 3, { pads: [1, 1] }), 2, 2, "reflect"), 5));
    const { model } = stream(mirrored, { along: "T", chunk: 4 });
    const chunks = [1, 2, 3, 4].map((seed) => seededTensor([1, 2, 4], { seed }));
    const lastAfter = (count) => runSteps(model, chunks, { state_0: Tensor.from([count], [1], "int64") }).at(-1);
    assertClose(lastAfter(2 ** 40), lastAfter(10), { rtol: 0, atol: 0 });
  });

  test.each([6, 7])("frames by Gather as well after 2^40 chunks as after ten, with indices of type %i", (to) => {
    const framed = over((g, x) => {
      const starts = g.op("Range", [0, g.op("Sub", [g.op("Squeeze", [lengthOf(g, x), [0]]), 4]), 2]);
      const indices = g.op("Add", [g.op("Unsqueeze", [starts, [1]]), [0, 1, 2, 3, 4]]);
      return g.op("Gather", [x, g.op("Cast", [indices], { to })], { axis: 2 });
    });
    const { model } = stream(framed, { along: "T", chunk: 6 });
    const chunks = [1, 2, 3, 4].map((seed) => seededTensor([1, 2, 6], { seed }));
    const lastAfter = (count) => runSteps(model, chunks, { state_0: Tensor.from([count], [1], "int64") }).at(-1);
    // In the second, the last chunk straddles 2^31.
    for (const count of [2 ** 40, Math.floor(2 ** 31 / 6) - 3])
      assertClose(lastAfter(count), lastAfter(10), { rtol: 0, atol: 0 });
  });

  test("of a causal model has no counter and no mask", () => {
    const { model, states } = stream(
      over((g, x) => conv(g, pad(g, conv(g, x, 3, { pads: [2, 0] }), 4, 0), 3, { dilations: [2] })),
      { along: "T", chunk: 8 },
    );
    expect(states).toHaveLength(2);
    expect(model.nodes.map(({ op }) => op.type)).not.toContain("Where");
  });

  test("computes no frame twice", () => {
    const wide = buildModel({ x: [1, 8, "T"] }, (g, { x }) => {
      const up = g.op("ConvTranspose", [x, weight(8, 8, 16), weight(8)], { strides: [4], pads: [6, 6] });
      return g.op("Add", [up, g.op("Conv", [up, weight(8, 8, 7)], { dilations: [9], pads: [27, 27] })]);
    });
    const whole = D.evaluate(costOf(wide.analyse()).flops.value, new Map([["T", 32]]));
    expect(costOf(stream(wide, { along: "T", chunk: 32 }).model).flops.value / whole).toBeLessThan(1.03);
  });

  test("can be optimised, and still keeps its metadata", () => {
    const { model } = optimize(stream(original, { along: "T", chunk: 4 }).model);
    expect(model.properties.notes.metadata.map(([key]) => key)).toContain("tgc.stream");
  });
});

test.each([
  ["a centred window", 2, (g, x) => conv(g, x, 5, { pads: [2, 2] })],
  [
    "a window that is padded and then cut",
    0,
    (g, x) => g.op("Slice", [conv(g, x, 3, { pads: [2, 2] }), [0], [-2], [2]]),
  ],
  ["one Pad for several windows", 0, (g, x) => conv(g, g.op("Tanh", [conv(g, pad(g, x, 12, 0), 7)]), 7)],
  ["a Pad before a recurrent layer", 0, (g, x) => gru(g, pad(g, x, 5, 0))[0]],
  ["a causal MaxPool", 0, (g, x) => g.op("MaxPool", [x], { kernel_shape: [3], pads: [2, 0] })],
  ["reflection before a window", 3, (g, x) => conv(g, g.op("Tanh", [pad(g, x, 3, 3, "reflect")]), 7)],
  ["causal reflection within the chunk", 0, (g, x) => conv(g, pad(g, x, 3, 0, "reflect"), 4)],
  ["causal reflection beyond the chunk", 4, (g, x) => conv(g, pad(g, x, 4, 0, "reflect"), 5)],
  ["a stride", 0, (g, x) => conv(g, x, 3, { strides: [2], pads: [1, 1] })],
  ["a transposed window", 2, (g, x) => g.op("ConvTranspose", [x, weight(2, 2, 8)], { strides: [4], pads: [2, 2] })],
  ["dropped frames at the end", 2, (g, x) => g.op("Slice", [x, [0], [-2], [2]])],
  [
    "a recurrent layer behind a delay",
    1,
    (g, x) => gru(g, conv(g, x, 3, { pads: [1, 1] }), [undefined, weight(1, 1, 3)])[0],
  ],
  ["repeated frames", 0, (g, x) => g.op("Resize", [x, undefined, floats(1, 1, 3)])],
  ["interpolation", 2, (g, x) => g.op("Resize", [x, undefined, floats(1, 1, 4)], { mode: "linear" })],
  ["pre-emphasis", 0, (g, x) => emphasised(g, x, g.op("Slice", [x, [0], [1], [2]]))],
  [
    "pre-emphasis with an index",
    0,
    (g, x) => emphasised(g, x, g.op("Unsqueeze", [g.op("Gather", [x, 0], { axis: 2 }), [2]])),
  ],
  [
    "a first frame that is repeated",
    6,
    (g, x) =>
      conv(g, g.op("Concat", [g.op("Expand", [g.op("Slice", [x, [0], [1], [2]]), [1, 2, 6]]), x], { axis: 2 }), 7),
  ],
  [
    "a start that is mirrored by a Slice",
    4,
    (g, x) => g.op("Concat", [g.op("Slice", [x, [5], [0], [2], [-1]]), x], { axis: 2 }),
  ],
  [
    "a centred STFT",
    1,
    (g, x) => g.op("STFT", [g.op("Reshape", [pad(g, x, 4, 4, "reflect"), [2, -1, 1]]), 4, weight(8)]),
  ],
  [
    "a Conv whose weight is normalised",
    1,
    (g, x) => {
      const norm = g.op("ReduceL2", [weight(2, 2, 3), [1, 2]]);
      return g.op("Conv", [x, g.op("Mul", [g.op("Div", [weight(2, 2, 3), norm]), weight(2, 1, 1)])], { pads: [1, 1] });
    },
  ],
  ["two paths", 3, (g, x) => g.op("Add", [conv(g, x, 3, { pads: [1, 1] }), conv(g, x, 7, { pads: [3, 3] })])],
])("the delay of %s is %i", async (_, delay, build) => {
  const { outputs, length } = await expectSameStream(over(build), 4, 23);
  expect([outputs.y0.delay, length]).toEqual([delay, 23]);
});

describe("a stream gives what the original does", () => {
  test("with several inputs and outputs, one input without time, on a compiled engine", async () => {
    const model = buildModel({ x: [1, 2, "T"], pitch: ["T", 2], voice: [1, 2, 1] }, (g, { x, pitch, voice }) => {
      const shape = g.op("Concat", [[1, 2], lengthOf(g, x)], { axis: 0 });
      const joined = g.op("Add", [g.op("Transpose", [pitch]), g.op("Expand", [voice, shape])]);
      const y = g.op("Mul", [conv(g, x, 5, { pads: [2, 2] }), joined]);
      return [y, gru(g, conv(g, g.op("Add", [pad(g, y, 6, 1), voice]), 3, { strides: [2] }))[0], x];
    });
    await expectSameStream(model, 4, 21, "wasm");
  });

  test("where an input is put in front of the signal, and another is the first state", async () => {
    const model = buildModel(
      { x: [1, 2, "T"], past: [1, 2, 3], h: [1, 1, 3] },
      (g, { x, past, h }) => gru(g, conv(g, g.op("Concat", [past, x], { axis: 2 }), 4), [undefined, h])[0],
    );
    await expectSameStream(model, 2, 9);
  });

  test("where the first state and the lengths are built from the shape", async () => {
    const model = over((g, x) => {
      const shape = g.op("Concat", [[1], g.op("Shape", [x], { end: 1 }), [3]], { axis: 0 });
      const first = g.op("ConstantOfShape", [shape], { value: floats(0.5) });
      return gru(g, x, [g.op("Cast", [lengthOf(g, x)], { to: 6 }), first])[0];
    });
    await expectSameStream(model, 3, 10);
  });

  test("where time is the batch of a bidirectional layer", async () => {
    const model = buildModel({ x: [2, 5, "T", 2] }, (g, { x }) => {
      const late = g.op("MaxPool", [x], { kernel_shape: [3, 1], pads: [1, 0, 1, 0] });
      const rows = g.op("Reshape", [g.op("Transpose", [late], { perm: [1, 0, 2, 3] }), [5, -1, 2]]);
      const shape = g.op("Concat", [[2], g.op("Shape", [rows], { start: 1, end: 2 }), [3]], { axis: 0 });
      const inputs = [rows, weight(2, 3, 2), weight(2, 3, 3), undefined, undefined, g.op("ConstantOfShape", [shape])];
      return g.op("Reshape", [g.op("RNN", inputs, { direction: "bidirectional", hidden_size: 3 }), [10, 2, -1, 3]]);
    });
    await expectSameStream(model, 2, 7);
  });

  test("over an image whose other axis is padded, strided and resized", async () => {
    const model = buildModel({ x: [1, 1, 5, "T"] }, (g, { x }) => {
      const a = g.op("Conv", [x, weight(4, 1, 2, 3), weight(4)], { auto_pad: "SAME_LOWER", strides: [2, 1] });
      const b = g.op("AveragePool", [a], { kernel_shape: [2, 3], strides: [2, 2], pads: [0, 1, 0, 0], ceil_mode: 1 });
      const c = g.op("SpaceToDepth", [g.op("DepthToSpace", [b], { blocksize: 2 })], { blocksize: 2 });
      const d = g.op("ConvTranspose", [c, weight(4, 1, 3, 3)], {
        strides: [2, 2],
        pads: [1, 1, 0, 0],
        output_padding: [1, 1],
      });
      const scales = floats(1, 1, 1.5, 2);
      return g.op("Resize", [d, undefined, scales], { mode: "cubic", coordinate_transformation_mode: "asymmetric" });
    });
    await expectSameStream(model, 2, 13);
  });

  test("with integers, whose padding is the zero point or the least value", async () => {
    const model = buildModel({ x: Fact.tensor("uint8", [1, 2, "T"]) }, (g, { x }) => {
      const w = seededTensor([2, 2, 3], { dtype: "int8", low: -9, high: 9 });
      const [zero, none] = [Tensor.scalar(128, "uint8"), Tensor.scalar(0, "int8")];
      const [unit, large] = [Tensor.scalar(1, "float32"), Tensor.scalar(16, "float32")];
      const y = g.op("QLinearConv", [x, unit, zero, w, unit, none, large, zero], { pads: [2, 1] });
      const signed = g.op("Cast", [y], { to: 3 });
      return [
        g.op("ConvInteger", [y, w, zero], { pads: [1, 1] }),
        g.op("MaxPool", [signed], { kernel_shape: [3], pads: [2, 2] }),
      ];
    });
    await expectSameStream(model, 2, 9);
  });

  test("where frames from before the start are not finite", async () => {
    const model = over((g, x) => {
      const late = g.op("Slice", [conv(g, x, 4), [0], [END], [2]]);
      const logs = g.op("Log", [g.op("Abs", [g.op("Mul", [g.op("Slice", [x, [0], [-3], [2]]), late])])]);
      return [conv(g, logs, 3, { pads: [1, 1] }), gru(g, logs)[0], g.op("CumSum", [logs, 2])];
    });
    await expectSameStream(model, 2, 12);
  });

  test("with a running mean and a running product", async () => {
    const model = over(
      (g, x) => {
        const counts = g.op("CumSum", [g.op("ConstantOfShape", [lengthOf(g, x)], { value: floats(1) }), 0]);
        return [g.op("Div", [g.op("CumSum", [x, -1]), counts]), g.op("CumProd", [conv(g, x, 2), 2])];
      },
      { opset: 26 },
    );
    await expectSameStream(model, 3, 11);
  });

  test("with a Scan over two signals of different delay", async () => {
    const body = buildModel({ state: [1, 2], a: [1, 2], b: [1, 2] }, (g, { state, a, b }) => {
      const next = g.op("Tanh", [g.op("Add", [g.op("Mul", [state, a]), b])]);
      return [next, g.op("Neg", [next])];
    });
    const model = over((g, x) => {
      const inputs = [weight(1, 2), x, conv(g, x, 3, { pads: [1, 1] })];
      return g.ops("Scan", inputs, { body, num_scan_inputs: 2, scan_input_axes: [2, -1] }, 2)[1];
    });
    await expectSameStream(model, 3, 10);
  });

  test("in a codec that computes its padding in floats, and cuts its result to the input's length", async () => {
    const model = over((g, x) => {
      const windows = g.op("Ceil", [g.op("Div", [g.op("Cast", [lengthOf(g, x)], { to: 1 }), 4])]);
      const extra = g.op("Sub", [g.op("Cast", [g.op("Mul", [windows, 4])], { to: 7 }), lengthOf(g, x)]);
      const padded = g.op("Pad", [x, g.op("Concat", [[0, 0, 4, 0, 0], extra], { axis: 0 })], { mode: "reflect" });
      const y = g.op("ConvTranspose", [conv(g, padded, 8, { strides: [4] }), weight(2, 2, 8)], { strides: [4] });
      return g.op("Add", [x, g.op("Slice", [y, [0], lengthOf(g, x), [2]])]);
    });
    expect(await expectSameStream(model, 8, 21)).toMatchObject({
      length: 21,
      outputs: { y0: { delay: 0 } },
      notes: [],
    });
  });

  test("in a U-Net that resizes to the length of its skip connection", async () => {
    const model = over((g, x) => {
      const coarse = conv(g, g.op("MaxPool", [x], { kernel_shape: [2], strides: [2] }), 3, { pads: [1, 1] });
      const fine = g.op("Resize", [coarse, undefined, undefined, g.op("Shape", [x])], { mode: "linear" });
      return g.op("Concat", [x, fine], { axis: 1 });
    });
    expect(await expectSameStream(model, 4, 13)).toMatchObject({
      length: 14,
      notes: [expect.stringContaining("Resize")],
    });
  });

  test("where zeros that are shaped like the first frame are put in front", async () => {
    const model = over((g, x) => {
      const zeros = g.op("ConstantOfShape", [g.op("Shape", [g.op("Slice", [x, [0], [1], [2]])])]);
      return g.op("Sub", [x, g.op("Concat", [zeros, g.op("Slice", [x, [0], [-1], [2]])], { axis: 2 })]);
    });
    expect((await expectSameStream(model, 3, 10)).outputs.y0.delay).toBe(0);
  });

  test("in an old opset", async () => {
    const model = over(
      (g, x) => g.op("Upsample", [g.op("Pad", [x], { pads: [0, 0, 2, 0, 0, 1], value: 3 }), floats(1, 1, 2)]),
      { opset: 9 },
    );
    const streamed = await expectSameStream(model, 2, 7);
    expect(streamed.model.opsets.get("")).toBe(13);
  });

  test("only at some lengths, where padding depends on the length", async () => {
    const { notes, length } = await expectSameStream(
      over((g, x) => conv(g, x, 3, { auto_pad: "SAME_UPPER", strides: [2] })),
      2,
      9,
    );
    expect(length).toBe(10);
    expect(notes).toEqual([expect.stringMatching(/node "n_Conv\d*" \(Conv\).*"T" is a multiple of 2$/)]);
  });
});

describe("a refusal", () => {
  const refusalOf = (model, options) => () => stream(model, { along: "T", chunk: 4, ...options });

  test.each([
    ["ReduceMean", "needs the whole signal", (g, x) => g.op("Sub", [x, g.op("ReduceMean", [x, [2]])])],
    ["Softmax", "needs the whole signal", (g, x) => g.op("Softmax", [x])],
    [
      "InstanceNormalization",
      "needs the whole signal",
      (g, x) => g.op("InstanceNormalization", [x, weight(2), weight(2)]),
    ],
    ["MatMul", "needs the whole signal", (g, x) => g.op("MatMul", [g.op("Transpose", [x], { perm: [0, 2, 1] }), x])],
    ["GRU", "runs backwards", (g, x) => gru(g, x, [], { direction: "reverse" })[0]],
    ["GRU", "needs the whole signal", (g, x) => gru(g, x)],
    ["MaxPool", "needs the whole signal", (g, x) => g.ops("MaxPool", [x], { kernel_shape: [2] }, 2)],
    ["CumSum", "runs backwards", (g, x) => g.op("CumSum", [x, 2], { reverse: 1 })],
    ["Slice", "backwards", (g, x) => g.op("Slice", [x, [-1], [-END], [2], [-1]])],
    ["Slice", "does not grow", (g, x) => g.op("Slice", [x, [0], [1000], [2]])],
    ["Slice", "not known until the signal has ended", (g, x) => g.op("Slice", [x, [-3], [END], [2]])],
    ["Pad", "with the end of the signal", (g, x) => pad(g, x, 1, 1, "wrap")],
    ["Concat", "one whole signal after another", (g, x) => g.op("Concat", [x, x], { axis: 2 })],
    ["Gather", "steady pace", (g, x) => g.op("Gather", [x, 0], { axis: 2 })],
    ["Slice", "does not grow", (g, x) => g.op("Sub", [x, g.op("Slice", [x, [0], [1], [2]])])],
    ["Gather", "steady pace", (g, x) => g.op("Concat", [g.op("Gather", [x, [-1]], { axis: 2 }), x], { axis: 2 })],
    ["Split", "fixed number of parts", (g, x) => g.ops("Split", [x], { axis: 2, num_outputs: 2 }, 2)[0]],
    ["Tile", "repeats the whole signal", (g, x) => g.op("Tile", [x, [1, 1, 2]])],
    ["Reshape", "fixed number of parts", (g, x) => g.op("Reshape", [x, [1, 4, -1]])],
    ["Conv", "merged time", (g, x) => g.op("Conv", [g.op("Reshape", [x, [1, 1, -1]]), weight(1, 1, 2)])],
    ["Cast", "length of the signal", (g, x) => g.op("Div", [x, g.op("Cast", [lengthOf(g, x)], { to: 1 })])],
    [
      "Resize",
      "align_corners",
      (g, x) =>
        g.op("Resize", [x, undefined, floats(1, 1, 2)], {
          mode: "linear",
          coordinate_transformation_mode: "align_corners",
        }),
    ],
    ["RandomNormal", "other numbers", (g, x) => g.op("Add", [x, g.op("RandomNormal", [], { shape: [1] })])],
  ])("names the %s, and says: %s", (type, reason, build) => {
    expect(refusalOf(over(build))).toThrow(new RegExp(`^cannot stream node "\\w+" \\(${type}\\): .*${reason}`));
  });

  test("gives the chunks that all the strides divide", () => {
    const model = over((g, x) => conv(g, conv(g, x, 2, { strides: [2] }), 3, { strides: [3] }));
    expect(refusalOf(model, { chunk: 15 })).toThrow(
      /chunk of 15 does not give node "n_Conv\d*".*multiple of 6, such as 12 or 18/,
    );
    expect(refusalOf(model, { chunk: 4 })).toThrow("such as 6 or 12");
  });

  test("says which other size to fix", () => {
    expect(refusalOf(buildModel({ x: ["batch", "T"] }, (_, { x }) => x))).toThrow("--set batch=1");
  });

  test("explains bad options, and ports that do not fit", () => {
    const model = over((g, x) => g.op("Relu", [x]));
    expect(refusalOf(model, { along: "time" })).toThrow('no symbolic size "time"; choose from "T"');
    for (const chunk of [0, 1.5, undefined, 2 ** 40]) expect(refusalOf(model, { chunk })).toThrow("the chunk must be");
    expect(refusalOf(model, { chunks: 2 })).toThrow('did you mean "chunk"?');
    expect(refusalOf(buildModel({ state_0: ["T"] }, (_, { state_0 }) => state_0))).toThrow("--rename");
    expect(refusalOf(over((g, x) => [x, g.constant(floats(1))]))).toThrow('output "y1": it has no time axis');
  });
});
