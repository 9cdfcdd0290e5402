/** A fast-check generator of graphs of layout ops, on an input with the symbolic sizes `a` and `b`. */
import fc from "fast-check";
import * as D from "../../src/dims/index.ts";
import { range } from "../../src/tensor/shape.ts";
import { buildModel } from "./graphs.js";

const shuffled = (items, pick) => {
  const rest = [...items];
  return items.map(() => rest.splice(pick(rest.length), 1)[0]);
};

/** A tensor's sizes as an exporter reads them: one small tensor for each axis. */
const sizesOf = (g, x) => g.fact(x).shape.map((_, axis) => g.op("Gather", [g.op("Shape", [x]), [axis]]));

/** Regroups the axes. Each entry of the target is written in one of the ways that give its size. */
function reshape(g, x, pick) {
  const { shape } = g.fact(x);
  const sizes = sizesOf(g, x);
  const groups = [[]];
  for (const axis of pick(2) ? range(shape.length) : shuffled(range(shape.length), pick)) {
    if (groups.at(-1).length > 0 && pick(3) > 0) groups.push([]);
    groups.at(-1).push(axis);
  }
  if (groups.length < 4 && pick(4) === 0) groups.splice(pick(groups.length + 1), 0, []);
  const allowzero = Number(pick(4) === 0);
  const rest = allowzero ? -1 : pick(2 * groups.length);
  const entries = groups.map((axes, at) => {
    const dim = D.product(axes.map((axis) => shape[axis]));
    if (at === rest) return [-1];
    if (!allowzero && at < shape.length && D.equals(dim, shape[at]) && pick(2)) return [0];
    return typeof dim === "number" ? [dim] : axes.map((axis) => sizes[axis]).reduce((p, q) => g.op("Mul", [p, q]));
  });
  const target = entries.every(Array.isArray) ? entries.flat() : g.op("Concat", entries, { axis: 0 });
  return g.op("Reshape", [x, target], { allowzero });
}

const rankOf = (g, x) => g.fact(x).shape.length;

const STEPS = {
  reshape,
  transpose: (g, x, pick) => g.op("Transpose", [x], pick(4) ? { perm: shuffled(range(rankOf(g, x)), pick) } : {}),
  identity: (g, x) => g.op("Identity", [x]),
  flatten: (g, x, pick) => g.op("Flatten", [x], { axis: pick(rankOf(g, x) + 1) }),
  concat: (g, x, pick) => g.op("Concat", pick(3) ? [x] : [x, x], { axis: pick(rankOf(g, x)) }),
  expand(g, x, pick) {
    const widened = g.fact(x).shape.map((dim) => (dim === 1 ? 1 + pick(2) : 1));
    return g.op("Expand", [x, [g.op("Shape", [x]), widened, [1, ...widened]][pick(3)]]);
  },
  twice: (g, x) => g.op("Add", [g.op("Neg", [x]), g.op("Neg", [x])]),
};

const steps = fc.record({
  kind: fc.constantFrom("reshape", "reshape", "transpose", ...Object.keys(STEPS)),
  /** Most steps go on from the one before, so that chains form. */
  back: fc.constantFrom(0, 0, 0, 0, 1, 2),
  isOutput: fc.constantFrom(false, false, false, true),
  choices: fc.array(fc.nat(119), { minLength: 16, maxLength: 16 }),
});

function modelOf({ shape, steps }) {
  return buildModel({ x: shape }, (g, { x }) => {
    const values = [x];
    for (const { kind, back, choices } of steps) {
      let next = 0;
      const pick = (count) => choices[next++ % choices.length] % count;
      values.push(STEPS[kind](g, values[Math.max(0, values.length - 1 - back)], pick));
    }
    return values.slice(1).filter((_, index) => steps[index].isOutput || index === steps.length - 1);
  });
}

/** Plain descriptions, which shrink and print well. `layoutModel` builds one. */
export const layoutGraphs = fc.record({
  shape: fc.array(fc.constantFrom("a", "b", 1, 2, 3), { minLength: 1, maxLength: 4 }),
  steps: fc.array(steps, { minLength: 2, maxLength: 8 }),
});

export const layoutModel = (description) => modelOf(description).compact();
