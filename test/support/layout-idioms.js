/** Random graphs made of the idioms in which exporters write layout, on inputs with the symbolic sizes `a` and `b`. */
import fc from "fast-check";
import * as D from "../../src/dims/index.ts";
import { InvalidModelError } from "../../src/errors.ts";
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "./graphs.js";
import { Dice } from "./programs.js";

const END = 2 ** 40;

const inverse = (perm) => perm.map((_, axis) => perm.indexOf(axis));
const transpose = (g, x, perm) => g.op("Transpose", [x], { perm });
const slice = (g, x, axis, start, end, step = 1) =>
  g.op("Slice", [x], { starts: [start], ends: [end], axes: [axis], steps: [step] });

/** Symbolic sizes are read off the axes of `like`, or left to -1. */
function reshape(g, x, shape, like = x) {
  if (!D.equals(D.product(shape), D.product(g.fact(x).shape))) return x;
  const entry = (dim) => {
    if (typeof dim === "number") return [dim];
    const factors = g.fact(like).shape.map((own) => D.exactDiv(dim, own));
    const axis = factors.findIndex(Number.isInteger);
    const size = axis < 0 ? [-1] : g.op("Gather", [g.op("Shape", [like]), [axis]]);
    return factors[axis] > 1 ? g.op("Mul", [size, factors[axis]]) : size;
  };
  return g.op("Reshape", [x, shape.length > 0 ? g.op("Concat", shape.map(entry), { axis: 0 }) : []]);
}

/** Splits an axis, joins two, or adds one of size 1. */
function regrouped(shape, d) {
  const axis = d.below(shape.length);
  const factor = d.pick(2, 3);
  if (shape[axis] % factor === 0 && d.below(3)) return shape.toSpliced(axis, 1, factor, shape[axis] / factor);
  return d.below(2) ? shape.toSpliced(axis, 2, D.product(shape.slice(axis, axis + 2))) : shape.toSpliced(axis, 0, 1);
}

/** Ops that keep the rank. */
const INNER = [
  (g, x, d) => g.op(d.pick("Relu", "Neg"), [x]),
  (g, x, d) => g.op(d.pick("Add", "Sub"), d.pick([x, d.partner(x)], [d.partner(x), x])),
  (g, x) => g.op("Mul", [x, g.op("Sigmoid", [x])]),
  (g, x, d) => g.op("Sub", [x, g.op("ReduceMax", [x], { axes: [d.axis(x)] })]),
  (g, x, d) => g.op("Softmax", [x], { axis: d.axis(x) }),
  (g, x, d) => g.op("Concat", [x, g.op("Abs", [x])], { axis: d.axis(x) }),
  (g, x, d) => slice(g, x, d.axis(x), ...d.pick([1, END], [0, -1], [-1, -END, -1], [0, END, 2], [0, END], [1, 3])),
  (g, x, d) => g.op("Gather", [x, d.pick([0], [-1, 0], [0, 1])], { axis: d.axis(x) }),
  (g, x, d) => g.op("Pad", [x, range(2 * d.shape(x).length).map(() => d.pick(0, 0, 0, 0, 1))]),
  (g, x, d) => g.op("Tile", [x, d.shape(x).map(() => d.pick(1, 1, 1, 2))]),
  (g, x, d) => g.op("Resize", [x, undefined, Tensor.from(d.shape(x).map(() => d.pick(1, 1, 2)))]),
  (g, x, d) => d.shape(x).at(-1) > 0 && g.op("MatMul", [x, d.weight([d.shape(x).at(-1), d.shape(x).at(-1)])]),
  (g, x, d) => d.shape(x).at(-1) > 0 && g.op("LayerNormalization", [x, d.weight(d.shape(x).slice(-1))]),
];

const inner = (g, x, d) => range(d.below(3) + 1).reduce((y) => d.pick(...INNER)(g, y, d) || y, x);

/** The two parts of an axis, as a Split or as Slices. */
function halves(g, x, axis, d) {
  const size = d.shape(x)[axis];
  const at = d.pick(1, size / 2 || 1) | 0;
  if (size > 1 && d.below(2)) return g.ops("Split", [x], { axis, split: [at, size - at] }, 2);
  return [slice(g, x, axis, 0, at), slice(g, x, axis, at, END)];
}

/** Each gives new values from `x`, or nothing where it does not apply. */
const IDIOMS = [
  inner,
  (g, x, d) => {
    if (d.shape(x).length !== 2) return undefined;
    const [rows, columns] = [0, 1].map((axis) => g.op("Gather", [g.op("Shape", [x]), axis]));
    const [i, j] = [rows, columns].map((size) => g.op("Range", [Tensor.scalar(0n), size, Tensor.scalar(1n)]));
    const places = g.op("Add", [g.op("Mul", [g.op("Unsqueeze", [i, [1, 2]]), columns]), j]);
    return g.op("Gather", [g.op("Flatten", [x], { axis: 2 }), places]);
  },
  (g, x, d) => {
    if (!(d.shape(x)[1] > 1)) return undefined;
    const [column, count] = [d.pick(0, 1, -1), g.op("Gather", [g.op("Shape", [x]), 0])];
    const rows = g.op("Unsqueeze", [g.op("Range", [Tensor.scalar(0n), count, Tensor.scalar(1n)]), [1]]);
    const columns = g.op("Expand", [Tensor.scalar(BigInt(column)), g.op("Shape", [rows])]);
    const changed = g.op("Neg", [g.op("Gather", [x, column], { axis: 1 })]);
    return g.op("ScatterND", [x, g.op("Concat", [rows, columns], { axis: 1 }), changed]);
  },
  (g, x, d) => {
    const [shape, axis] = [d.shape(x), d.axis(x)];
    const at = d.pick(axis, axis + 1, d.axis(x));
    const wide = g.op("Expand", [g.op("Unsqueeze", [x], { axes: [at] }), shape.map(() => 1).toSpliced(at, 0, 2)]);
    return reshape(g, wide, shape.with(axis, D.mul(shape[axis], 2)), x);
  },
  (g, x, d) => transpose(g, x, d.shuffled(d.shape(x).length)),
  (g, x, d) => reshape(g, x, regrouped(d.shape(x), d)),
  (g, x, d) => {
    const perm = d.shuffled(d.shape(x).length);
    const y = inner(g, transpose(g, x, perm), d);
    return [
      y,
      d.below(4) ? transpose(g, y, inverse(perm)) : g.op("ReduceMax", [y], { axes: [d.axis(y)], keepdims: 0 }),
    ];
  },
  (g, x, d) => reshape(g, inner(g, reshape(g, x, regrouped(d.shape(x), d)), d), d.shape(x), x),
  (g, x, d) => {
    const y = reshape(g, x, regrouped(d.shape(x), d));
    const z = transpose(g, y, d.shuffled(d.shape(y).length));
    return reshape(g, z, d.pick(d.shape(x), regrouped(d.shape(z), d)), x);
  },
  (g, x, d) => {
    const [shape, axis] = [d.shape(x), d.axis(x)];
    if (shape[axis] % 2 !== 0) return undefined;
    const y = reshape(g, x, shape.toSpliced(axis, 1, 2, shape[axis] / 2));
    return reshape(g, transpose(g, y, range(shape.length + 1).toSpliced(axis, 2, axis + 1, axis)), shape, x);
  },
  (g, x, d) => {
    const [n, c, h, w] = d.shape(x);
    if (d.shape(x).length !== 4 || c % 4 !== 0) return undefined;
    const [split, perm] = d.pick(
      [[2, 2, c / 4], d.pick([0, 3, 4, 1, 5, 2], [0, 3, 4, 2, 5, 1])],
      [[c / 4, 2, 2], d.pick([0, 1, 4, 2, 5, 3], [0, 1, 2, 4, 3, 5])],
    );
    return reshape(g, transpose(g, reshape(g, x, [n, ...split, h, w]), perm), [n, c / 4, D.mul(h, 2), D.mul(w, 2)], x);
  },
  (g, x, d) => {
    const axis = d.axis(x);
    const [p, q] = halves(g, x, axis, d);
    return g.op("Concat", d.pick([p, q], [q, p], [q, p], [x, p, q]), { axis });
  },
  (g, x, d) => {
    const axis = d.axis(x);
    const joined = g.op("Concat", [x, g.op("Neg", [x])], { axis });
    return d.below(3) ? halves(g, joined, axis, d) : g.op("Concat", [joined, x], { axis: d.pick(axis, d.axis(x)) });
  },
  (g, x, d) => {
    const parts = halves(g, x, d.axis(x), d);
    const shape = regrouped(d.shape(parts[0]), d);
    return g.op(
      "Sub",
      d.pick(
        parts,
        parts.map((part) => reshape(g, part, shape)),
      ),
    );
  },
  (g, x, d) => {
    const axis = d.axis(x);
    const take = d.pick(
      (index) => g.op("Gather", [x, index], { axis }),
      (index) => g.op("Squeeze", [slice(g, x, axis, index, index + 1)], { axes: [axis] }),
    );
    const y =
      [2, 3, 4].includes(d.shape(x)[axis]) && d.below(2) ? g.op("Max", range(d.shape(x)[axis]).map(take)) : take(0);
    return d.below(2) ? y : g.op("Unsqueeze", [y], { axes: [axis] });
  },
  (g, x, d) =>
    slice(g, slice(g, x, d.axis(x), d.below(2), d.pick(END, 3, -1), d.pick(1, 2)), d.axis(x), 1, d.pick(END, 2)),
  (g, x, d) => {
    const [axes, keepdims] = [[d.axis(x)], d.below(2)];
    return g.op(keepdims ? "Squeeze" : "Unsqueeze", [g.op("ReduceMax", [x], { axes, keepdims })], { axes });
  },
  (g, x, d) => d.shape(x).length > 2 && g.op("Flatten", [g.op("GlobalAveragePool", [x])]),
  (g, x, d) => {
    const wide = g.op("Expand", [g.op("ReduceMax", [x], { axes: [d.axis(x)] }), g.op("Shape", [x])]);
    return g.op("Add", [wide, d.pick(x, 1)]);
  },
  (g, x, d) => {
    const rank = d.shape(x).length;
    const swap = (y) => transpose(g, y, [...range(rank - 2), rank - 1, rank - 2]);
    return rank > 1 && d.pick(swap, (y) => y)(g.op("MatMul", [swap(x), g.op("Neg", [x])]));
  },
  (g, x, d) => {
    const labels = "ijklmn".slice(0, d.shape(x).length);
    const y = transpose(g, x, d.shuffled(labels.length));
    return transpose(
      g,
      g.op("Einsum", [y, y], { equation: `${labels},${labels}->${labels}` }),
      d.shuffled(labels.length),
    );
  },
];

const SHAPES = [
  ["a", 8, 2, 3],
  ["a", 4, 6, 4],
  [2, 4, "a", "b"],
  ["a", 6, 16],
  [4, "b"],
  [2, 2, 2],
  ["a", 1, "b", 3],
  [6, 4],
];

export const idiomGraphs = fc.record({
  seed: fc.nat(),
  shape: fc.constantFrom(...SHAPES),
  length: fc.integer({ min: 1, max: 4 }),
});

const TYPICAL = new Map(Object.entries({ a: 3, b: 3 }));

export const idiomModel = ({ seed, shape, length }) =>
  buildModel({ x: shape }, (g, { x }) => {
    const values = [x];
    const dice = new Dice(seed, g, values);
    const isUsable = (dims) => dims?.length > 0 && dims.length <= 5 && D.evaluate(D.product(dims), TYPICAL) <= 1200;
    for (let made = 0, tries = 0; made < length && tries < 40; tries++) {
      try {
        const results = [dice.pick(...IDIOMS)(g, values.at(-1), dice) || []].flat();
        if (results.length === 0 || !results.every((result) => isUsable(dice.shape(result)))) continue;
        values.push(...results);
        made++;
      } catch (error) {
        if (!(error instanceof InvalidModelError)) throw error;
      }
    }
    return [values.at(-1), ...(dice.below(4) ? [] : [dice.pick(...values)])];
  }).compact();
