/** Random well-typed float32 graphs with symbolic sizes, in which ops of all kinds meet. */
import fc from "fast-check";
import * as D from "../../src/dims/index.ts";
import { InvalidModelError } from "../../src/errors.ts";
import { range } from "../../src/tensor/shape.ts";
import { buildModel } from "./graphs.js";
import { seededTensor } from "./tensors.js";

/** Seeded choices, and the values made so far. */
export class Dice {
  constructor(seed, graph, values) {
    Object.assign(this, { state: seed, graph, values });
  }
  below(count) {
    this.state = (Math.imul(this.state, 1664525) + 1013904223) >>> 0;
    return Math.floor((this.state / 2 ** 32) * count);
  }
  pick(...options) {
    return options[this.below(options.length)];
  }
  shape(x) {
    return this.graph.fact(x).shape;
  }
  axis(x) {
    return this.below(this.shape(x).length);
  }
  weight(shape, options) {
    return seededTensor(shape, { seed: this.below(1000), low: -1, high: 1, ...options });
  }
  /** A value that has the shape of `x`, or a weight that broadcasts to it. */
  partner(x) {
    const shape = this.shape(x);
    const twins = this.values.filter((other) => D.sameDims(this.shape(other), shape));
    const extents = shape.map((dim) => (typeof dim === "number" ? this.pick(dim, 1) : 1));
    return this.pick(this.pick(...twins), this.weight(extents.slice(this.below(shape.length + 1))));
  }
  shuffled(count) {
    const items = range(count);
    return range(count).map(() => items.splice(this.below(items.length), 1)[0]);
  }
}

const fixed = (dim) => (typeof dim === "number" && dim > 0 ? dim : undefined);

function sliding(d, x) {
  const spatial = range(d.shape(x).length - 2);
  const kernel = spatial.map(() => d.pick(1, 2, 3));
  const pads = [...kernel, ...kernel].map((extent) => d.pick(extent - 1, extent >> 1));
  return { kernel_shape: kernel, pads, strides: spatial.map(() => d.pick(1, 1, 2)) };
}

/** Each gives new values from `x`, or nothing where it does not apply. */
const STEPS = [
  (g, x, d) => g.op(d.pick("Relu", "Sigmoid", "Tanh", "Neg", "Abs", "Erf", "HardSwish", "Identity"), [x]),
  (g, x, d) => g.op(d.pick("Add", "Sub", "Mul", "Max"), d.pick([x, d.partner(x)], [d.partner(x), x])),
  (g, x, d) => g.op(d.pick("Add", "Mul", "Div", "Sub"), [x, d.pick(1, 0.5, 2, -1.5)]),
  (g, x) => g.op("Mul", [x, g.op("Sigmoid", [x])]),
  (g, x, d) => g.op("Where", [g.op("Less", [d.weight([1]), 0]), x, d.partner(x)]),
  (g, x, d) => g.op("Transpose", [x], { perm: d.shuffled(d.shape(x).length) }),
  (g, x, d) => g.op("Unsqueeze", [x], { axes: [d.below(d.shape(x).length + 1)] }),
  (g, x, d) => d.shape(x).includes(1) && g.op("Squeeze", [x], { axes: [d.shape(x).indexOf(1)] }),
  (g, x, d) => g.op("Flatten", [x], { axis: d.axis(x) }),
  (g, x, d) => {
    const sizes = d.shuffled(d.shape(x).length).map((axis) => g.op("Gather", [g.op("Shape", [x]), [axis]]));
    return sizes.length > 0 && g.op("Reshape", [x, g.op("Concat", sizes, { axis: 0 })], { allowzero: 1 });
  },
  (g, x, d) => g.op("Expand", [x, [2, ...d.shape(x).map((dim) => (dim === 1 ? d.pick(1, 3) : 1))]]),
  (g, x, d) => {
    const [starts, ends, steps] = d
      .pick([1, 99, 1], [0, -1, 1], [-1, -99, -1], [0, 99, 2], [-2, 99, 1])
      .map((n) => [n]);
    return g.op("Slice", [x], { starts, ends, steps, axes: [d.axis(x)] });
  },
  (g, x, d) => {
    const axis = d.axis(x);
    return d.shape(x)[axis] > 1 && g.ops("Split", [x], { axis, split: [1, d.shape(x)[axis] - 1] }, 2);
  },
  (g, x, d) => g.op("Concat", [x, g.op("Add", [x, d.partner(x)]), ...d.pick([], [x])], { axis: d.axis(x) }),
  (g, x, d) => {
    const axis = d.axis(x);
    return fixed(d.shape(x)[axis]) && g.op("Gather", [x, d.pick(0, -1, [-1, 0, 0])], { axis });
  },
  (g, x, d) => g.op("Tile", [x, d.shape(x).map(() => d.pick(1, 1, 2))]),
  (g, x, d) => {
    const mode = d.pick("constant", "constant", "edge", "reflect", "wrap");
    const amount = (dim) => (mode === "constant" || dim > 2 ? d.pick(0, 0, 1, 2) : 0);
    return g.op("Pad", [x, [...d.shape(x), ...d.shape(x)].map(amount), d.pick(undefined, 0.5)], { mode });
  },
  (g, x, d) => g.op(d.pick("ReduceSum", "ReduceMean"), [x], { axes: [d.axis(x)], keepdims: d.pick(0, 1) }),
  (g, x, d) => g.op(d.pick("Softmax", "LogSoftmax"), [x], { axis: d.axis(x) }),
  (g, x, d) => {
    const row = [fixed(d.shape(x).at(-1))];
    return row[0] && g.op("LayerNormalization", [x, d.weight(row), d.pick(undefined, d.weight(row))], { epsilon: 0.1 });
  },
  (g, x, d) => {
    const depth = fixed(d.shape(x).at(-1));
    return depth && g.op("MatMul", [x, d.weight(d.pick([depth], [depth, 3], [depth, 11]))]);
  },
  (g, x, d) => {
    const rank = d.shape(x).length;
    const perm = [...range(rank - 2), rank - 1, rank - 2];
    return rank >= 2 && g.op("Tanh", [g.op("MatMul", [x, g.op("Transpose", [x], { perm })])]);
  },
  (g, x, d) => {
    const depth = d.shape(x).length === 2 && fixed(d.shape(x)[1]);
    return depth && g.op("Gemm", [x, d.weight([5, depth]), d.weight([5])], { transB: 1, alpha: 0.5, beta: 2 });
  },
  (g, x, d) => {
    const channels = d.shape(x).length >= 3 && fixed(d.shape(x)[1]);
    if (!channels) return undefined;
    const window = sliding(d, x);
    const [group, outputs] = d.pick([1, 5], [channels, channels], [channels, 2 * channels]);
    const weights = d.weight([outputs, channels / group, ...window.kernel_shape]);
    return g.op("Conv", [x, weights, d.pick(undefined, d.weight([outputs]))], { ...window, group });
  },
  (g, x, d) => {
    const row = d.shape(x).length >= 2 && fixed(d.shape(x)[1]) && [d.shape(x)[1]];
    return row && g.op("BatchNormalization", [x, ...range(3).map(() => d.weight(row)), d.weight(row, { low: 0.5 })]);
  },
  (g, x, d) =>
    d.shape(x).length >= 3 &&
    d.shape(x).slice(2).every(fixed) &&
    g.op(d.pick("MaxPool", "AveragePool"), [x], sliding(d, x)),
];

const INPUT_SHAPES = [["n", 4], ["n", "m", 6], [2, 3, "m"], ["n", 3, 5, 4], [1, 5, "n", "m"], [7]];

/** Keeps the tensors small, whatever sizes the symbols get. */
const isSmall = (shape) =>
  shape.length <= 5 &&
  D.evaluate(
    D.product(shape),
    new Map([
      ["n", 5],
      ["m", 5],
    ]),
  ) <= 20000;

function randomProgram(seed, shape, length) {
  return buildModel({ x: shape, z: shape }, (g, { x, z }) => {
    const values = [x, z];
    const dice = new Dice(seed, g, values);
    for (let tries = 0; values.length < length + 2 && tries < 200; tries++) {
      try {
        const made = dice.pick(...STEPS)(g, dice.pick(values.at(-1), values.at(-1), dice.pick(...values)), dice) || [];
        values.push(...[made].flat().filter((outlet) => isSmall(dice.shape(outlet))));
      } catch (error) {
        if (!(error instanceof InvalidModelError)) throw error;
      }
    }
    return [values.at(-1), dice.pick(...values)];
  }).compact();
}

/** A model, and feeds at two sets of sizes, among which are 0 and 1. */
export const programs = () => {
  const sizes = fc.record({ n: fc.constantFrom(0, 1, 2, 5), m: fc.constantFrom(1, 3, 4) });
  return fc
    .tuple(fc.nat(), fc.constantFrom(...INPUT_SHAPES), fc.integer({ min: 1, max: 12 }), fc.tuple(sizes, sizes))
    .map(([seed, shape, length, runs]) => ({
      model: randomProgram(seed, shape, length),
      feeds: runs.map((run) => {
        const extents = shape.map((dim) => run[dim] ?? dim);
        return { x: seededTensor(extents, { seed }), z: seededTensor(extents, { seed: seed + 1 }) };
      }),
    }));
};

/** A tolerance for float32 sums in another order: it scales with the largest value. */
export function roundingOf(tensor) {
  const largest = tensor.data.reduce((most, x) => (Number.isFinite(x) ? Math.max(most, Math.abs(x)) : most), 1);
  return { rtol: 1e-4, atol: 2e-5 * largest };
}
