/** A fast-check generator of graphs that compute with sizes, branch and loop. Each step keeps the shape [a, b, 2]. */
import fc from "fast-check";
import { makeOp } from "../../src/ops/spell.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { body } from "../ops/control/bodies.js";
import { buildModel } from "./graphs.js";
import { seededTensor } from "./tensors.js";

export const int = (value) => Tensor.scalar(value, "int64");
export const TRUE = Tensor.scalar(1, "bool");

/** One size, read as exporters read it: a scalar, and a vector of one. */
export const size = (g, x, axis) => g.op("Gather", [g.op("Shape", [x]), int(axis)]);
export const sizes = (g, ...parts) =>
  g.op(
    "Concat",
    parts.map((part) => (typeof part === "number" ? [part] : g.op("Unsqueeze", [part], { axes: [0] }))),
    { axis: 0 },
  );

export const filled = (g, shape, value) => g.op("ConstantOfShape", [shape], { value: Tensor.from([value]) });

/** Each branch gets its graph and the captured values. */
export function branch(g, condition, captures, yes, no, outputs = 1) {
  const [then_branch, else_branch] = [yes, no].map((build) =>
    body(0, (inner, _, capture) => build(inner, ...captures.map((_, slot) => capture(slot)))).compact(),
  );
  return g.add(makeOp("If", { then_branch, else_branch }, 21), [condition], outputs, captures);
}

/** `turn` gets its graph, the iteration, the state and the captured values, and gives the state and slices. */
export function loop(g, count, state, captures, turn, outputs = state.length) {
  const inner = body(2 + state.length, (h, [i, goesOn, ...carried], capture) => [
    goesOn,
    ...turn(
      h,
      i,
      carried,
      captures.map((_, slot) => capture(slot)),
    ),
  ]);
  return g.add(makeOp("Loop", { body: inner.compact() }, 21), [count, g.constant(TRUE), ...state], outputs, captures);
}

export const isLong = (g, x) => g.op("Greater", [size(g, x, 1), int(1)]);

const unary = (pick) => ["Neg", "Abs", "Relu"][pick(3)];
const chain = (g, x, types) => types.reduce((y, type) => g.op(type, [y]), x);

const STEPS = {
  regroup(g, x, pick) {
    const [a, b] = [0, 1].map((axis) => size(g, x, axis));
    const both = g.op("Mul", [a, b]);
    const targets = [
      [both, 2],
      [b, a, 2],
      [a, g.op("Add", [b, b])],
      [a, b, -1],
      [-1, b],
      [a, 1, b, 2],
    ];
    const allowzero = pick(2);
    const y = g.op("Neg", [g.op("Reshape", [x, sizes(g, ...targets[pick(allowzero ? 3 : 6)])], { allowzero })]);
    return g.op("Reshape", [y, sizes(g, a, b, 2)], { allowzero: pick(2) });
  },
  halve(g, x, pick) {
    const half = g.op("Div", [g.op("Sub", [size(g, x, 1), int(pick(4))]), int(2)]);
    const parts = [
      [0, half],
      [half, 99],
    ].map(([start, end]) => g.op("Slice", [x, sizes(g, start), sizes(g, end), [1]]));
    return g.op("Reshape", [g.op("Concat", parts.reverse(), { axis: 1 }), g.op("Shape", [x])], { allowzero: 1 });
  },
  tail(g, x, pick) {
    const b = size(g, x, 1);
    const end = g.op("Slice", [x, sizes(g, g.op("Sub", [b, int(pick(5))])), sizes(g, b), [1]]);
    return g.op("Add", [x, g.op("ReduceSum", [end, [1]])]);
  },
  expand(g, x, pick) {
    const column = g.op("ReduceSum", [x, [pick(3)]]);
    return g.op("Expand", [column, sizes(g, size(g, x, 0), size(g, x, 1), 2)]);
  },
  fill(g, x, pick) {
    const plane = g.op("Unsqueeze", [filled(g, sizes(g, size(g, x, 0), size(g, x, 1)), pick(3))], { axes: [2] });
    if (pick(2)) return g.op("Slice", [g.op("Concat", [x, plane], { axis: 2 }), [1], [3], [2]]);
    return g.op("Sub", [x, pick(2) ? plane : g.op("Neg", [filled(g, g.op("Shape", [x]), 2)])]);
  },
  positions(g, x, pick) {
    const b = size(g, x, 1);
    const [from, to] = [size(g, x, 0), g.op("Add", [size(g, x, 0), b])];
    const shifted = g.op("Add", [g.op("Range", [int(0), b, int(1)]), from]);
    const ids = g.op("Sub", [shifted, g.op("Range", [from, to, int(1)])]);
    const counted = g.op("Slice", [Tensor.from([0, 1, 2, 3, 4, 5], [6], "int64"), [0], sizes(g, b)]);
    return g.op("Add", [x, g.op("Gather", [seededTensor([6, 2]), pick(2) ? ids : counted])]);
  },
  recur(g, x, pick) {
    const state = filled(g, sizes(g, 1, size(g, x, 1), 2), pick(2));
    const weights = [1, 2].map((seed) => seededTensor([1, 2, 2], { seed }));
    const y = g.op("RNN", [x, ...weights, undefined, undefined, state], { hidden_size: 2 });
    return g.op("Squeeze", [y], { axes: [1] });
  },
  choose(g, x, pick) {
    const conditions = [() => isLong(g, x), () => g.op("Not", [isLong(g, x)]), () => g.constant(TRUE)];
    const [yes, no] = [0, 1].map(() => [unary(pick), unary(pick), unary(pick)]);
    const arm = (types) => (h, y) => [chain(h, y, types), h.op("Sign", [y])];
    const [first, second] = branch(g, conditions[pick(3)](), [x], arm(yes), arm(no), 2);
    return pick(2) ? first : g.op("Add", [first, second]);
  },
  scale(g, x) {
    const factors = [2, 3].map((factor) => g.constant(Tensor.scalar(factor)));
    const [first, second] = [0, 1].map(
      (slot) =>
        (_, ...captured) =>
          captured[slot],
    );
    return g.op("Mul", [x, ...branch(g, isLong(g, x), factors, first, second)]);
  },
  rank(g, x, pick) {
    const byData = () => g.op("Greater", [g.op("ReduceSum", [x], { keepdims: 0 }), -99]);
    const [y] = branch(
      g,
      pick(2) ? byData() : g.op("Not", [isLong(g, x)]),
      [x],
      (h, y) => h.op("Neg", [y]),
      (h, y) => h.op("Unsqueeze", [y, [0]]),
    );
    return g.op("Reshape", [g.op("Transpose", [y], { perm: [1, 0, 2] }), g.op("Shape", [x])], { allowzero: 1 });
  },
  repeat(g, x, pick) {
    const count = pick(2) ? g.constant(int(pick(3))) : size(g, x, 1);
    const type = unary(pick);
    const turn = (h, _, [sum, same, idle], [y, flag]) => [
      h.op("Add", [h.op("Add", [sum, same]), h.op(type, [y])]),
      same,
      h.op("Abs", [idle]),
      flag,
    ];
    return loop(g, count, [x, x, x], [x, g.constant(TRUE)], turn, 4)[0];
  },
  list(g, x, pick) {
    const list = g.op("SequenceInsert", [
      g.op("SequenceConstruct", [x]),
      g.op("Neg", [x]),
      pick(2) ? int(0) : undefined,
    ]);
    if (pick(2)) return g.op("SequenceAt", [list, int(pick(4) - 2)]);
    const axis = pick(4);
    return g.op("ReduceMax", [g.op("ConcatFromSequence", [list], { axis, new_axis: 1 }), [axis]], { keepdims: 0 });
  },
  pieces(g, x, pick) {
    const keepdims = pick(2);
    const item = g.op("SequenceAt", [g.op("SplitToSequence", [x], { axis: 2, keepdims }), int(pick(4) - 2)]);
    return g.op("Mul", [x, keepdims ? item : g.op("Unsqueeze", [item, [2]])]);
  },
  optional: (g, x) => g.op("OptionalGetElement", [g.op("Optional", [x])]),
};

export const sizeGraphs = fc.array(
  fc.record({
    kind: fc.constantFrom("regroup", "choose", ...Object.keys(STEPS)),
    choices: fc.array(fc.nat(59), { minLength: 8, maxLength: 8 }),
  }),
  { minLength: 1, maxLength: 4 },
);

export const sizeModel = (steps) =>
  buildModel({ x: ["a", "b", 2] }, (g, { x }) =>
    steps.reduce((y, { kind, choices }) => {
      let next = 0;
      return STEPS[kind](g, y, (count) => choices[next++ % choices.length] % count);
    }, x),
  ).compact();
