/** Random float graphs whose constants and inputs are chosen to show what a careless rewrite does to them. */
import fc from "fast-check";
import { Fact } from "../../src/graph/fact.ts";
import { converterTo } from "../../src/tensor/convert.ts";
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { seededTensor } from "./tensors.js";
import { valueModel } from "./value-graphs.js";

const SHAPE = [2, 8, 8];

const CONSTANTS = {
  float32: [1, 2, 0.5, 3, 0.1, 7, 41, 255, 441, 800, 1000, 5e4, 2 ** 23, 1e-3, 1e-4, 1e-8, 1e-20, 1e20],
  float16: [1, 2, 0.5, 3, 0.1, 7, 41, 255, 1000, 1024, 3e4, 1e-2, 1e-3, 1e-4],
};

const identity = range(64).map((i) => Number(i % 9 === 0));
const differences = range(64).map((i) => Number(i % 9 === 0) - Number(i % 9 === 1));

/** `c` is the step's constant. `k(values, shape)` makes a constant of the graph's type, and `k.learned(shape)` a weight. */
const ARITHMETIC = {
  "x + c": (g, x, c) => g.Add(x, c),
  "x - c": (g, x, c) => g.Sub(x, c),
  "c - x": (g, x, c) => g.Sub(c, x),
  "x · c": (g, x, c) => g.Mul(x, c),
  "x / c": (g, x, c) => g.Div(x, c),
  "(x - c) / c": (g, x, c) => g.Div(g.Sub(x, c), c),
  "-x": (g, x) => g.Neg(x),
  "x + 0": (g, x) => g.Add(x, 0),
  "c · (1 / x)": (g, x, c) => g.Mul(c, g.Reciprocal(x)),
};

const LAYERS = {
  "learned product": (g, x, _, k) => g.MatMul(x, k.learned([8, 8])),
  "learned Conv": (g, x, c, k) => g.Conv(x, k.learned([8, 8, 1]), k(Array(8).fill(c), [8])),
  "product with the identity": (g, x, _, k) => g.MatMul(x, k(identity, [8, 8])),
  "Conv of differences": (g, x, c, k) => g.Conv(x, k(differences, [8, 8, 1]), k(Array(8).fill(c), [8])),
  "x + Conv": (g, x, c, k) =>
    g.Add(
      x,
      g.Conv(
        x,
        k(
          differences.map((w) => w * c),
          [8, 8, 1],
        ),
      ),
    ),
  BatchNormalization: (g, x, c, k) =>
    g.BatchNormalization(x, ...[1, 0, c, 1e-4].map((value) => k(Array(8).fill(value), [8]))),
  AveragePool: (g, x) => g.AveragePool(x, { kernel_shape: [3], pads: [1, 1] }),
  Transpose: (g, x) => g.Transpose(x, { perm: [0, 2, 1] }),
  Relu: (g, x) => g.Relu(x),
  LeakyRelu: (g, x) => g.Max(x, g.Mul(x, 0.125)),
  Clip: (g, x, c) => g.Min(g.Max(x, -1), Math.abs(c)),
};

const SENSITIVE = {
  Floor: (g, x) => g.Floor(x),
  Ceil: (g, x) => g.Ceil(x),
  Round: (g, x) => g.Round(x),
  Sign: (g, x) => g.Sign(x),
  Mod: (g, x, c) => g.Mod(x, c, { fmod: 1 }),
  "x < c": (g, x, c) => g.CastLike(g.Less(x, c), x),
  "x = c": (g, x, c) => g.CastLike(g.Equal(x, c), x),
  Log: (g, x) => g.Log(x),
  Sqrt: (g, x) => g.Sqrt(x),
  "c / x": (g, x, c) => g.Div(c, x),
};

const STEPS = { ...ARITHMETIC, ...LAYERS, ...SENSITIVE };

/** Descriptions of graphs. With `layers` off, every step is one that IEEE 754 specifies to the bit, but for Log. */
export function hostileGraphs(dtype, { layers = true } = {}) {
  const among = (steps, weight) => ({ arbitrary: fc.constantFrom(...Object.keys(steps)), weight });
  const name = fc.oneof(among(ARITHMETIC, 6), among(LAYERS, layers ? 3 : 0), among(SENSITIVE, 2));
  const constant = fc
    .tuple(fc.constantFrom(...CONSTANTS[dtype]), fc.constantFrom(1, 1, -1))
    .map(([c, sign]) => c * sign);
  const steps = fc.array(fc.tuple(name, constant), { minLength: 2, maxLength: 5 }).filter(isSpecified);
  return fc.record({ dtype: fc.constant(dtype), steps });
}

/** What a sensitive op makes of a learned layer's result is a matter of chance, on any runtime. */
function isSpecified(steps) {
  const first = steps.findIndex(([name]) => name.startsWith("learned"));
  return first < 0 || !steps.slice(first).some(([name]) => name in SENSITIVE || name === "c · (1 / x)");
}

/**
 * The graph in its own type, or in a wider one with the very same constants. `jitter` puts each learned weight off by up
 * to that share of itself, as rounding each product would.
 */
export function hostileModel({ dtype, steps }, computedAs = dtype, jitter = 0) {
  const rounded = converterTo(dtype);
  const k = (values, shape) => Tensor.from(Array.from(values, rounded), shape, computedAs);
  const [weights, errors] = [3, 4].map((seed) => seededTensor([64], { seed, dtype, low: -1, high: 1 }).data);
  k.learned = (shape) =>
    Tensor.from(
      Array.from(weights, (w, i) => w * (1 + jitter * errors[i])),
      shape,
      computedAs,
    );
  const build = (g, x) => steps.reduce((y, [name, c]) => STEPS[name](g, y, rounded(c), k), x);
  return valueModel(build, { input: Fact.tensor(computedAs, SHAPE) });
}

/** Inputs near 0, ±1 and each constant, and whole multiples of each constant. */
export function hostileInputs({ dtype, steps }) {
  const noise = seededTensor([128], { low: -1, high: 1 }).data;
  const ulp = dtype === "float16" ? 2 ** -10 : 2 ** -23;
  const sizes = [...new Set([1, ...steps.map(([, c]) => Math.abs(c))])];
  const near = (centre, spread) => Array.from(noise, (n, i) => centre * (i % 4 === 0 ? 1 : 1 + n * spread));
  const lists = sizes.flatMap((size) => [
    near(size, 64 * ulp),
    near(-size, 64 * ulp),
    range(128).map((i) => (i - 64) * size),
  ]);
  return [...lists, noise].map((values) => Tensor.from(values, SHAPE, dtype));
}
