/** Random stacks of the layers that can be streamed, and a check of a stream against the whole signal. */
import * as D from "../../src/dims/index.ts";
import { InputError } from "../../src/errors.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { concatenate } from "../../src/ops/layout/copy.ts";
import { stream } from "../../src/surgery/stream/stream.ts";
import { openStream } from "../../src/surgery/stream/streamer.ts";
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { assertClose } from "./close.js";
import { buildModel } from "./graphs.js";
import { Dice } from "./programs.js";
import { seededTensor } from "./tensors.js";

const END = Number.MAX_SAFE_INTEGER;
const floats = (...values) => Tensor.from(values, undefined, "float32");
const channelsOf = (d, x) => d.shape(x)[1];
const lengthOf = (g, x) => g.op("Shape", [x], { start: 2, end: 3 });

function conv(d, g, x, { stride = d.pick(1, 1, 2, 3), filters = d.pick(1, 2, 4), same = false } = {}) {
  const taps = 1 + d.below(4);
  const dilation = d.pick(1, 1, 2, 3);
  const reach = (taps - 1) * dilation;
  const before = d.below(reach + (same ? 1 : 2));
  const explicit = { pads: [before, same ? reach - before : d.below(reach + 2)] };
  const padding =
    dilation === 1 ? d.pick(explicit, explicit, { auto_pad: d.pick("SAME_UPPER", "SAME_LOWER") }) : explicit;
  const weights = [d.weight([filters, channelsOf(d, x), taps]), d.weight([filters])];
  return g.op("Conv", [x, ...weights], { strides: [stride], dilations: [dilation], ...padding });
}

function recurrent(d, g, x) {
  const [type, gates] = d.pick(["RNN", 1], ["GRU", 3], ["LSTM", 4]);
  const weights = [d.weight([1, 2 * gates, channelsOf(d, x)]), d.weight([1, 2 * gates, 2]), d.weight([1, 4 * gates])];
  const initial = () => d.pick(undefined, d.weight([1, d.shape(x)[0], 2]));
  const states = type === "LSTM" ? [initial(), initial()] : [initial()];
  const steps = g.op("Transpose", [x], { perm: [2, 0, 1] });
  const y = g.op(type, [steps, ...weights, undefined, ...states], { hidden_size: 2 });
  return g.op("Transpose", [g.op("Squeeze", [y, [1]])], { perm: [1, 2, 0] });
}

/** Pads the end by an amount that is computed from the length. */
function padToMultiple(d, g, x, multiple) {
  const missing = g.op("Mod", [g.op("Neg", [lengthOf(g, x)]), multiple]);
  const pads = g.op("Concat", [[0, 0, 0, 0, 0], missing], { axis: 0 });
  return g.op("Pad", [x, pads], { mode: d.pick("constant", "reflect", "edge") });
}

/** Layers that keep the shape, so that they can stand beside a skip connection. */
const SHAPE_KEEPING = {
  activation: (d, g, x) => g.op(d.pick("Tanh", "Sigmoid", "Softplus"), [x]),
  sameConv: (d, g, x) => conv(d, g, x, { stride: 1, filters: channelsOf(d, x), same: true }),
  softmax: (_, g, x) => g.op("Softmax", [x], { axis: 1 }),
  cumSum: (d, g, x) => g.op("Sin", [g.op("CumSum", [g.op("Div", [x, 8]), 2], { exclusive: d.below(2) })]),
  shift(d, g, x) {
    const by = 1 + d.below(3);
    const [start, end, pads] = d.pick([0, -by, [0, 0, by, 0, 0, 0]], [by, END, [0, 0, 0, 0, 0, by]]);
    return g.op("Pad", [g.op("Slice", [x, [start], [end], [2]]), pads], { mode: d.pick("constant", "edge") });
  },
  positions(_, g, x) {
    const indices = g.op("Range", [0, g.op("Squeeze", [lengthOf(g, x), [0]]), 1]);
    return g.op("Add", [x, g.op("Sin", [g.op("Cast", [indices], { to: 1 })])]);
  },
  /** Merges the batch with time, as an exporter does around a Gemm. */
  dense(d, g, x) {
    const [batch, channels] = d.shape(x);
    const rows = g.op("Reshape", [g.op("Transpose", [x], { perm: [0, 2, 1] }), [-1, channels]]);
    const y = g.op("Gemm", [rows, d.weight([channels, channels]), d.weight([channels])]);
    return g.op("Transpose", [g.op("Reshape", [y, [batch, -1, channels]])], { perm: [0, 2, 1] });
  },
};

/** Each takes and gives [batch, channels, time]. */
const LAYERS = {
  ...SHAPE_KEEPING,
  conv,
  recurrent,
  residual(d, g, x) {
    const branch = () => d.pick(...Object.values(SHAPE_KEEPING));
    const y = branch()(d, g, branch()(d, g, x));
    return d.below(3) ? g.op(d.pick("Add", "Mul"), [x, y]) : g.op("Concat", [y, x], { axis: 1 });
  },
  transposed(d, g, x) {
    const [taps, stride, dilation] = [1 + d.below(5), 1 + d.below(3), d.pick(1, 1, 2)];
    const explicit = { pads: [d.below(taps), d.below(taps)], output_padding: [d.below(stride)] };
    const padding =
      taps >= stride && dilation === 1 ? d.pick(explicit, explicit, { auto_pad: "SAME_UPPER" }) : explicit;
    const weights = [d.weight([channelsOf(d, x), 2, taps]), d.pick(undefined, d.weight([2]))];
    return g.op("ConvTranspose", [x, ...weights], { strides: [stride], dilations: [dilation], ...padding });
  },
  pool(d, g, x) {
    const taps = 1 + d.below(4);
    const [type, own] = d.pick(
      ["MaxPool"],
      ["LpPool"],
      ["AveragePool", { count_include_pad: d.below(2) }],
      ["AveragePool"],
    );
    const stride = d.pick(1, 2, 3);
    const explicit = { pads: [d.below(taps), d.below(taps)], ceil_mode: d.below(2), dilations: [d.pick(1, 1, 2)] };
    const padding = taps >= stride ? d.pick(explicit, explicit, { auto_pad: "SAME_LOWER" }) : explicit;
    return g.op(type, [x], { kernel_shape: [taps], strides: [stride], ...padding, ...own });
  },
  pad(d, g, x) {
    const mode = d.pick("constant", "constant", "reflect", "edge");
    const amount = () => d.pick(0, 1, 2, 5, -1);
    const value = mode === "constant" ? d.pick(undefined, 0.5) : undefined;
    return g.op("Pad", [x, [0, mode === "reflect" ? 0 : d.below(2), amount(), 0, 0, amount()], value], { mode });
  },
  slice: (d, g, x) => g.op("Slice", [x, [d.below(4)], [d.pick(END, -1, -3)], [2], [d.pick(1, 1, 2, 3)]]),
  concat(d, g, x) {
    const part = () => (d.below(3) ? [d.weight([...d.shape(x).slice(0, 2), 1 + d.below(3)])] : []);
    return g.op("Concat", [...part(), x, ...part()], { axis: 2 });
  },
  /** Puts frames that are computed from the signal's own start around it. */
  opening(d, g, x) {
    const [start, count] = [d.below(3), 1 + d.below(4)];
    const cut = d.pick(
      () => g.op("Slice", [x, [start], [start + count], [2], [d.pick(1, 2)]]),
      () => g.op("Slice", [x, [start + count], [start], [2], [-1]]),
      () => g.op("Gather", [x, [count, start]], { axis: 2 }),
    )();
    const part = d.pick(
      () => cut,
      () => g.op("Tile", [g.op("Cos", [cut]), [1, 1, 2]]),
    )();
    const rest = d.pick(...Object.values(SHAPE_KEEPING))(d, g, x);
    return g.op("Concat", d.pick([part, rest], [part, rest], [rest, part], [part, rest, cut]), { axis: 2 });
  },
  split(d, g, x) {
    const [before, after] = [1 + d.below(3), 1 + d.below(2)];
    const sizes = g.op("Concat", [[before], g.op("Sub", [lengthOf(g, x), before + after]), [after]], { axis: 0 });
    const [first, middle] = g.ops("Split", [x, sizes], { axis: 2 }, 3);
    return d.below(2) ? middle : g.op("Concat", [g.op("Neg", [first]), middle], { axis: 2 });
  },
  resize(d, g, x) {
    const settings = {
      mode: d.pick("nearest", "nearest", "linear", "linear", "cubic"),
      nearest_mode: d.pick("floor", "ceil", "round_prefer_floor"),
      coordinate_transformation_mode: d.pick("half_pixel", "asymmetric", "pytorch_half_pixel"),
    };
    if (d.below(3)) return g.op("Resize", [x, undefined, floats(1, 1, d.pick(2, 3, 1.5, 0.5))], settings);
    const sizes = g.op("Mul", [g.op("Shape", [x]), [1, 1, d.pick(2, 3)]]);
    return g.op("Resize", [x, undefined, undefined, sizes], settings);
  },
  stft(d, g, x) {
    const [batch, channels] = d.shape(x);
    const signal = g.op("Reshape", [x, [batch * channels, -1, 1]]);
    const spectra = g.op("STFT", [signal, d.pick(1, 2, 3), d.weight([d.pick(2, 4)])], { onesided: 1 });
    const power = g.op("ReduceL1", [spectra, [2, 3]], { keepdims: 0 });
    return g.op("Tanh", [g.op("Reshape", [power, [batch, channels, -1]])]);
  },
  framing(d, g, x) {
    const [size, hop] = [1 + d.below(4), 1 + d.below(3)];
    const limit = g.op("Sub", [g.op("Squeeze", [lengthOf(g, x), [0]]), size - 1]);
    const starts = g.op("Unsqueeze", [g.op("Range", [d.below(2), limit, hop]), [1]]);
    const frames = g.op("Gather", [x, g.op("Add", [starts, range(size)])], { axis: 2 });
    return g.op("MatMul", [frames, d.weight([size])]);
  },
  foldTime(d, g, x) {
    const [batch, channels] = d.shape(x);
    const by = d.pick(2, 3);
    const blocks = g.op("Reshape", [padToMultiple(d, g, x, by), [batch, channels, -1, by]]);
    return g.op("Reshape", [g.op("Transpose", [blocks], { perm: [0, 1, 3, 2] }), [batch, channels * by, -1]]);
  },
  unfoldTime: (d, g, x) => g.op("Reshape", [g.op("Transpose", [x], { perm: [0, 2, 1] }), [d.shape(x)[0], 1, -1]]),
};

const COMMON = ["conv", "conv", "pad", "pad", "pool", "residual", "transposed"];

/** A model of `x`, with up to `depth` layers. */
export const randomStack = (seed, depth = 5) =>
  buildModel({ x: [1 + (seed % 2), 2, "T"] }, (g, { x }) => {
    const d = new Dice(Math.imul(seed, 0x9e3779b1), g);
    let y = x;
    for (let left = 1 + d.below(depth); left > 0; left--)
      y = LAYERS[d.pick(...COMMON, ...Object.keys(LAYERS))](d, g, y);
    return y;
  });

/** The least chunk that a model takes, which a refusal names. */
export function leastChunk(model) {
  try {
    stream(model, { along: "T", chunk: 1 });
    return 1;
  } catch (error) {
    const least = error instanceof InputError && /a multiple of (\d+)/.exec(error.message);
    if (!least) throw error;
    return Number(least[1]);
  }
}

const timeAxisOf = (model, { outlet }) => model.fact(outlet).shape.findIndex((dim) => D.equals(dim, D.symbol("T")));

/** Seeded inputs by name, for a signal of this length. */
export const signalFor = (model, length) =>
  Object.fromEntries(
    model.inputs.map(({ name, outlet }, seed) => {
      const { dtype, shape } = model.fact(outlet);
      const sizes = shape.map((dim) => D.evaluate(dim, new Map([["T", length]])));
      return [name, seededTensor(sizes, { seed: seed + 1, dtype, ...(dtype === "uint8" && { high: 256 }) })];
    }),
  );

/** Frames [start, start + count) of each input that has a time axis, and the other inputs whole. */
const piece = (model, feeds, start, count) =>
  Object.fromEntries(
    model.inputs.map((port) => {
      const axis = timeAxisOf(model, port);
      return [port.name, axis < 0 ? feeds[port.name] : feeds[port.name].slice(axis, start, count)];
    }),
  );

/**
 * Pushes a signal in uneven pieces, flushes, and throws unless all that comes out is what the original gives. The signal
 * has `length` frames, or as many more as the flush asks for. Gives what `stream` gave.
 */
export async function expectSameStream(model, chunk, length, engine = "reference") {
  const streamed = stream(model, { along: "T", chunk });
  const streamer = await openStream(streamed.model, { engine });
  const feeds = signalFor(model, 2 * length + 4 * chunk + 100);
  const parts = [];
  let pushed = 0;
  const push = async (count) => {
    parts.push(await streamer.push(piece(model, feeds, pushed, count)));
    pushed += count;
  };
  try {
    for (let turn = 0; pushed < length; turn++)
      await push(Math.min([1, chunk, 0, 2 * chunk + 1][turn % 4], length - pushed));
    const rest = await streamer.flush().catch(async (error) => {
      const more = /push (\d+) more/.exec(error.message);
      if (!more) throw error;
      await push(Number(more[1]));
      return streamer.flush();
    });
    parts.push(rest);
  } finally {
    streamer.release();
  }
  const expected = interpret(model, Object.values(piece(model, feeds, 0, pushed)));
  for (const [index, { name }] of model.outputs.entries()) {
    const joined = concatenate(
      parts.map((part) => part[name]),
      streamed.outputs[name].axis,
    );
    assertClose(joined, expected[index], { rtol: 1e-4, atol: 1e-4 });
  }
  return { ...streamed, length: pushed };
}
