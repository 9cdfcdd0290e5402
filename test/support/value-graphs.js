/** Graphs of arithmetic, layers and spelled-out ops. Each motif keeps the shape [n, 4, 3, 4], so any can follow any. */
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "./graphs.js";
import { seededTensor } from "./tensors.js";

export const IMAGE = ["n", 4, 3, 4];
const CHANNELS = [4, 1, 1];
const [FLOAT, BYTE, INT, LONG, BOOL, HALF, DOUBLE] = [1, 2, 6, 7, 9, 10, 11];

/** `g.Add(x, 1)` for `g.op("Add", [x, 1])`, with attributes last. `g.w(shape)` is a new seeded weight. */
function notation(graph, seed) {
  let state = seed;
  const below = (count) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * count);
  };
  const own = {
    graph,
    pick: (...options) => options[below(options.length)],
    w: (shape, options) => seededTensor(shape, { seed: below(1e6), low: -1, high: 1, ...options }),
    positive: (shape, options) => own.w(shape, { low: 0.5, high: 1.5, ...options }),
  };
  const call = (type, terms) =>
    terms.at(-1)?.constructor === Object ? graph.op(type, terms.slice(0, -1), terms.at(-1)) : graph.op(type, terms);
  return new Proxy(own, { get: (_, key) => own[key] ?? ((...terms) => call(key, terms)) });
}

/** A model of one input. */
export const valueModel = (build, { input = IMAGE, opset = 24, seed = 1 } = {}) =>
  buildModel({ x: input }, (graph, { x }) => build(notation(graph, seed), x), { opset }).compact();

const SAME = { pads: [1, 1, 1, 1] };
export const conv = (g, x) => g.Conv(x, g.w([4, 2, 3, 3]), g.pick(undefined, g.w([4])), { ...SAME, group: 2 });
export const pointwise = (g, x) => g.Conv(x, g.w([4, 2, 1, 1]), { group: 2 });
export const linear = (g, x) => g.Add(g.MatMul(x, g.w([4, 4])), g.w([4]));
export const batchNorm = (g, x) => g.BatchNormalization(x, g.w([4]), g.w([4]), g.w([4]), g.positive([4]));
const deconv = (g, x) => g.ConvTranspose(x, g.w([4, 2, 3, 3]), { ...SAME, group: 2 });
const swapped = (g, x) => g.Transpose(x, { perm: [0, 3, 2, 1] });
const asRows = (g, x, change) => g.Reshape(change(g.Flatten(x, { axis: 3 })), g.Shape(x), { allowzero: 1 });
const pool = { kernel_shape: [3, 3] };
const padded = (g, x) => g.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1]);
const mask = (g, x) => g.Less(x, 0.123);

export function byRms(g, y, axes) {
  const root = g.Sqrt(g.Add(g.ReduceMean(g.pick(g.Pow(y, 2), g.Mul(y, y)), { axes }), 0.25));
  return g.pick(g.Div(y, root), g.Mul(g.Reciprocal(root), y));
}

export const standardised = (g, x, axes) => byRms(g, g.Sub(x, g.ReduceMean(x, { axes })), axes);

/** A product in a random order and association. */
function product(g, ...factors) {
  if (factors.length === 1) return factors[0];
  const last = g.pick(...range(factors.length).filter((i) => factors.length === 2 || i !== 0));
  const pair = [product(g, ...factors.toSpliced(last, 1)), factors[last]];
  return g.Mul(...g.pick(pair, pair.toReversed()));
}

export const gelu = (g, x, root = Math.SQRT2) => product(g, x, 0.5, g.Add(g.Erf(g.Div(x, root)), 1));

/** A layer norm as Keras writes it: x·f + (bias - mean·f). */
function kerasNorm(g, x) {
  const mean = g.ReduceMean(x, { axes: [-1] });
  const centred = g.Sub(x, mean);
  const variance = g.ReduceMean(g.Mul(centred, centred), { axes: [-1] });
  const factor = g.Mul(g.Reciprocal(g.Sqrt(g.Add(variance, 1e-3))), g.w([1, 1, 4]));
  const shift = g.pick(
    () => g.Sub(g.w([4]), g.Mul(mean, factor)),
    () => g.Add(g.Mul(g.Neg(mean), factor), g.w([1, 1, 4])),
  )();
  return g.Add(g.Mul(x, factor), shift);
}

function prelu(g, x) {
  const slopes = g.w(CHANNELS);
  const negative = () => g.Mul(slopes, g.Relu(g.Neg(x)));
  return g.pick(
    () => g.Where(g.Greater(x, 0), x, g.Mul(x, slopes)),
    () => g.Where(g.Less(x, 0), g.Mul(slopes, x), x),
    () => g.Add(g.Relu(x), g.Mul(g.Min(x, 0), slopes)),
    () => g.Sub(g.Relu(x), negative()),
    () => g.Add(g.Relu(x), negative()),
  )();
}

function softmax(g, x, finish) {
  const shifted = g.Sub(x, g.ReduceMax(x, { axes: [1] }));
  const exp = g.Exp(shifted);
  return finish(shifted, exp, g.ReduceSum(exp, { axes: [1] }));
}

function attention(g, x, scaled) {
  const [q, k] = g.graph.ops("Split", [g.MatMul(x, g.w([4, 8]))], { axis: 3, split: [4, 4] }, 2);
  return g.MatMul(scaled(q, g.Transpose(k, { perm: [0, 1, 3, 2] })), x);
}

const rowOf = (g, x) => g.Range(0, g.Gather(g.Shape(x), 3), 1);
const ofIntegers = (g, x, change) => g.Cast(change(g.Cast(g.Sign(x), { to: INT })), { to: FLOAT });
const ZERO_POINT = Tensor.scalar(128, "uint8");
const requantised = (g, x) => g.DequantizeLinear(g.QuantizeLinear(x, 0.5, ZERO_POINT), 0.5, ZERO_POINT);
const ATTENTION = "MatMul MatMul MatMul Split Transpose";

/** Where every channel is small, repeated for each of them. */
const spreadMask = (g, x) => {
  const first = mask(g, g.ReduceMax(x, { axes: [1] }));
  return g.pick(
    () => g.Expand(first, [1, 4, 1, 1]),
    () => g.Tile(first, [1, 4, 1, 1]),
    () => g.And(Tensor.from([true, true, true, true], CHANNELS), first),
  )();
};

/** The halves of the last axis, swapped, with the first of them negated. */
export function rotated(g, x, split = [2, 2]) {
  const [a, b] = g.graph.ops("Split", [x], { axis: 3, split }, 2);
  return g.Concat(g.Neg(b), a, { axis: -1 });
}

export const branch = (g, x, kernel, attributes) =>
  g.Conv(x, g.w([4, 2, ...kernel]), g.pick(undefined, g.w([4])), { group: 2, ...attributes });

/** Attention on four heads of queries, and on keys and values that take these heads of two. */
export function groupedAttention(g, x, keyHeads, valueHeads = keyHeads) {
  const shared = g.Slice(x, [0], [2], [1]);
  return g.Attention(x, g.Gather(shared, keyHeads, { axis: 1 }), g.Gather(g.Abs(shared), valueHeads, { axis: 1 }));
}

/** Attention on two heads, which are packed before and after it. */
export function packedAttention(g, x, perm = [0, 2, 1, 3]) {
  const rows = g.Reshape(x, [0, 4, 12]);
  const [q, k, v] = [rows, g.Abs(rows), g.Sin(rows)].map((y) =>
    g.Transpose(g.Reshape(y, [0, 4, 2, 6]), { perm: [0, 2, 1, 3] }),
  );
  return g.Reshape(g.Transpose(g.Attention(q, k, v, { is_causal: 1 }), { perm }), [0, 4, 12]);
}

/** [first(the least element), second(the greatest)] */
export function extremes(g, x, first, second = first) {
  const [least, greatest] = ["ReduceMin", "ReduceMax"].map((type) => g[type](x, { keepdims: 0 }));
  return g.Concat(g.Unsqueeze(first(least), [0]), g.Unsqueeze(second(greatest), [0]), { axis: 0 });
}

/** For each: the ops that the value rules leave of it, and how it is built. */
export const MOTIFS = {
  "x·1 and x + 0": ["Abs", (g, x) => g.Add(0, g.Pow(g.Mul(Tensor.from([1, 1, 1, 1]), g.Abs(x)), 1))],
  "a fill of ones": ["Abs", (g, x) => g.Mul(g.Abs(x), g.ConstantOfShape(g.Shape(x), { value: Tensor.from([1]) }))],
  "a mask that is always true": ["Abs", (g, x) => g.Where(g.GreaterOrEqual(rowOf(g, x), 0), g.Abs(x), x)],
  "a constant condition": ["Abs", (g, x) => g.Where(g.Not(g.Not(Tensor.scalar(false))), x, g.Abs(x))],
  "Not into Where": ["Less Where", (g, x) => g.Where(g.Not(g.And(Tensor.scalar(true), mask(g, x))), x, 0.123)],
  Dropout: ["Abs", (g, x) => g.Dropout(g.Abs(x))],
  "Casts that lose nothing": ["Abs", (g, x) => g.Cast(g.Cast(g.CastLike(g.Abs(x), x), { to: DOUBLE }), { to: FLOAT })],
  CastLike: ["Cast Less", (g, x) => g.CastLike(g.Cast(mask(g, x), { to: g.pick(BYTE, BOOL) }), x)],
  "quantising twice": ["DequantizeLinear QuantizeLinear Sign", (g, x) => requantised(g, requantised(g, g.Sign(x)))],
  negations: ["Abs Sub", (g, x) => g.Add(g.Neg(g.Neg(g.Neg(g.Abs(x)))), x)],
  "a reciprocal": ["Cosh Div", (g, x) => g.Mul(g.Reciprocal(g.Cosh(x)), x)],
  "integer constants": ["Add Cast Cast Sign", (g, x) => ofIntegers(g, x, (i) => g.Add(g.Add(2, i), -3))],
  clamps: ["Clip", (g, x) => g.Min(g.Clip(g.Relu(x), -1, 1.5), 1)],
  "a mask that is spread early": [
    "Add Cast Less ReduceMax Sqrt",
    (g, x) => g.Add(x, g.Sqrt(g.Cast(spreadMask(g, x), { to: FLOAT }))),
  ],
  "a mask beside one that is always true": [
    "Add Cast Less ReduceMax",
    (g, x) => {
      const everywhere = g.And(Tensor.scalar(true), g.GreaterOrEqual(g.Range(0, g.Gather(g.Shape(x), 0), 1), 0));
      const small = mask(g, g.ReduceMax(x, { axes: [0] }));
      return g.Add(x, g.Cast(g.And(g.Unsqueeze(everywhere, [1, 2, 3]), small), { to: FLOAT }));
    },
  ],
  "one head of keys for all queries": [
    "MatMul MatMul ReduceMax Tanh Transpose",
    (g, x) => {
      const keys = g.Gather(g.ReduceMax(x, { axes: [1] }), [0, 0, 0, 0], { axis: 1 });
      return g.MatMul(g.Tanh(g.MatMul(x, g.Transpose(keys, { perm: [0, 1, 3, 2] }))), keys);
    },
  ],
  "rows by GatherND": [
    "Cast Gather Sign",
    (g, x) => g.GatherND(g.w([3]), g.Unsqueeze(g.Cast(g.Sign(x), { to: LONG }), [-1])),
  ],
  "rotary embeddings": [
    "Abs Add Concat Concat Mul Mul Mul Sin Split Split",
    (g, x) => {
      const sines = g.Sin(x);
      return g.Add(g.Mul(rotated(g, x), sines), g.Mul(sines, rotated(g, g.Abs(x))));
    },
  ],
  "the same steps on two numbers": [
    "Add Concat Mul ReduceMax ReduceMin Reshape Reshape Tanh Tile",
    (g, x) => {
      const factor = g.graph.constant(Tensor.scalar(0.6));
      return g.Add(
        x,
        g.Tile(
          extremes(g, x, (y) => g.Tanh(g.Mul(y, factor))),
          [2],
        ),
      );
    },
  ],
  Gelu: ["Gelu", (g, x) => gelu(g, x)],
  "Gelu by tanh": [
    "Gelu",
    (g, x) => {
      const cubic = g.Add(x, g.pick(g.Mul(g.Pow(x, 3), 0.044715), product(g, x, 0.044715, x, x)));
      return product(g, x, 0.5, g.Add(1, g.Tanh(g.Mul(cubic, Math.sqrt(2 / Math.PI)))));
    },
  ],
  HardSwish: ["HardSwish", (g, x) => g.Div(g.Mul(x, g.Clip(g.Add(x, 3), 0, 6)), 6)],
  HardSigmoid: ["HardSigmoid", (g, x) => g.Clip(g.Add(g.Mul(x, 0.2), 0.5), 0, 1)],
  Swish: ["Swish", (g, x) => g.Mul(g.Sigmoid(g.pick(x, g.Mul(x, 1.702))), x)],
  Mish: ["Mish", (g, x) => g.Mul(x, g.Tanh(g.Where(g.Greater(x, 20), x, g.Softplus(x))))],
  LeakyRelu: ["LeakyRelu", (g, x) => g.pick(g.Max(g.Mul(x, 0.1), x), g.Where(g.Less(x, 0), g.Mul(0.2, x), x))],
  PRelu: ["PRelu", prelu],
  Softmax: ["Softmax", (g, x) => softmax(g, x, (_, exp, sum) => g.Div(exp, sum))],
  LogSoftmax: ["LogSoftmax", (g, x) => softmax(g, x, (shifted, _, sum) => g.Sub(shifted, g.Log(sum)))],
  ReduceL2: ["Add ReduceL2", (g, x) => g.Add(x, g.Sqrt(g.ReduceSum(g.Mul(x, x), { axes: [2] })))],
  "layer norm": ["LayerNormalization", (g, x) => g.Add(g.Mul(standardised(g, x, [-1]), g.w([4])), g.w([4]))],
  "Keras's layer norm": ["LayerNormalization", kerasNorm],
  "instance norm": ["InstanceNormalization", (g, x) => g.Mul(standardised(g, x, [2, 3]), g.w(CHANNELS))],
  "RMS norm": ["RMSNormalization", (g, x) => g.Mul(g.w([3, 4]), byRms(g, x, [2, 3]))],
  "shared heads": ["Abs Attention Slice", (g, x) => groupedAttention(g, x, [0, 0, 1, 1])],
  "packed heads": [
    "Abs Attention Cos Reshape Reshape Sin",
    (g, x) => g.Reshape(g.Cos(packedAttention(g, x)), [0, 4, 3, 4]),
  ],
  "a chain of constants": ["Add Mul", (g, x) => g.Sub(1, g.Div(g.Add(g.Mul(g.Neg(x), g.w([4])), 0.5), 2))],
  "Conv, then maps": ["Conv", (g, x) => g.Sub(g.w(CHANNELS), g.Mul(batchNorm(g, conv(g, x)), 0.7))],
  "ConvTranspose between maps": ["ConvTranspose", (g, x) => batchNorm(g, deconv(g, g.Mul(x, g.w(CHANNELS))))],
  "maps, then a Conv without padding": ["Conv", (g, x) => pointwise(g, batchNorm(g, x))],
  "maps, then a padded Conv": ["Add Conv", (g, x) => conv(g, g.Add(g.Mul(x, g.positive(CHANNELS)), 0.3))],
  "MatMul between maps": ["Add MatMul", (g, x) => g.Mul(linear(g, g.Sub(g.Mul(x, g.w([4])), g.w([4]))), g.w([4]))],
  "BatchNormalization, then maps": ["BatchNormalization", (g, x) => g.Add(g.Mul(batchNorm(g, x), g.w(CHANNELS)), 1)],
  "a layer scale": ["Add MatMul Transpose", (g, x) => g.Mul(g.w(CHANNELS), swapped(g, linear(g, x)))],
  "a scale after Relu and a pool": [
    "Conv MaxPool Relu",
    (g, x) => g.Mul(g.MaxPool(g.Relu(conv(g, x)), { ...pool, ...SAME }), g.positive(CHANNELS)),
  ],
  "a scale before Relu": ["Conv Relu Transpose", (g, x) => conv(g, swapped(g, g.Relu(g.Mul(x, g.positive([4])))))],
  Gemm: [
    "Flatten Gemm Reshape Shape",
    (g, x) =>
      g.Mul(
        asRows(g, x, (rows) => linear(g, rows)),
        g.w([4]),
      ),
  ],
  "Gemm with transB": [
    "Flatten Gemm Reshape Shape",
    (g, x) =>
      asRows(g, x, (rows) => g.Mul(g.Gemm(g.Add(g.Mul(rows, 0.3), g.w([4])), g.w([4, 4]), { transB: 1 }), g.w([4]))),
  ],
  "scaled scores": [ATTENTION, (g, x) => attention(g, x, (q, k) => g.Div(g.MatMul(q, k), 3))],
  "scaled queries and keys": [ATTENTION, (g, x) => attention(g, x, (q, k) => g.MatMul(g.Mul(q, 0.6), g.Mul(k, 0.6)))],
  "a factor on each operand": [
    "MatMul MatMul Mul Transpose",
    (g, x) => g.MatMul(g.MatMul(g.Mul(x, 0.5), g.Transpose(g.Mul(x, 0.3), { perm: [0, 1, 3, 2] })), x),
  ],
  "Pad, then Conv": ["Conv", (g, x) => g.Conv(padded(g, x), g.w([4, 4, 3, 3]))],
  "Pad with the channels last": [
    "Conv Transpose",
    (g, x) => g.Conv(swapped(g, g.Pad(g.Mul(x, g.w([4])), [0, 2, 0, 0, 0, 0, 1, 0])), g.w([4, 4, 2, 3])),
  ],
  "Pad, then AveragePool": ["AveragePool", (g, x) => g.AveragePool(padded(g, x), pool)],
  "a scale after a lookup": [
    "Add Cast Gather ReduceMin Sign",
    (g, x) =>
      g.Add(
        x,
        g.Mul(
          g.Gather(g.w([5, 4]), g.Cast(g.Sign(g.ReduceMin(x, { axes: [3], keepdims: 0 })), { to: INT })),
          g.pick(3, g.w([4])),
        ),
      ),
  ],
  "a scale after a pixel shuffle": [
    "Conv DepthToSpace SpaceToDepth",
    (g, x) => g.SpaceToDepth(g.Sub(g.DepthToSpace(conv(g, x), { blocksize: 2 }), 0.4), { blocksize: 2 }),
  ],
  "parallel Convs": [
    "Conv",
    (g, x) => batchNorm(g, g.Add(g.Add(pointwise(g, x), conv(g, x)), g.pick(x, batchNorm(g, x)))),
  ],
  "parallel Convs with uneven windows": [
    "Conv",
    (g, x) =>
      g.Add(
        branch(g, x, [3, 4], { pads: [2, 1, 0, 2] }),
        branch(g, x, [1, 2], { pads: [0, 0, 0, 2], dilations: [1, 2] }),
      ),
  ],
  "sibling MatMuls": ["Add MatMul Split Sum", (g, x) => g.Sum(linear(g, x), g.MatMul(x, g.w([4, 1])), linear(g, x))],
  "sibling Convs": [
    "Conv Split Sum Transpose Transpose Transpose",
    (g, x) => g.Sum(...range(3).map((i) => swapped(g, g.Conv(x, g.w([4, 4, 1, 1]), i ? g.w([4]) : undefined)))),
  ],
};

/** RMS norm as Llama exports it, on float16. */
export const llamaNorm = (g, x) =>
  g.Mul(g.w([4], { dtype: "float16" }), g.Cast(byRms(g, g.Cast(x, { to: FLOAT }), [-1]), { to: HALF }));

/** These motifs in a row. Those that `shown` picks are outputs too, so that their values have a second reader. */
export const chainOf = (names, shown, options) =>
  valueModel((g, x) => {
    const values = [x];
    for (const name of names) values.push(MOTIFS[name][1](g, values.at(-1)));
    return values.filter((_, index) => index === names.length || shown.includes(index));
  }, options);
