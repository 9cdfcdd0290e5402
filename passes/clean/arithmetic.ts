/** Negations and reciprocals that their reader can do, and constants that meet. */
import { isOp } from "../../src/graph/op.ts";
import { constant, either, named, op, replaceMatch, scalar } from "../../src/rewrite/pattern.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { isFloat } from "../../src/tensor/dtype.ts";
import { NUMPY_BROADCASTING } from "../fuse/fusion.ts";

const [x, y] = [named("x"), named("y")];

export const cancelNegations = rule({
  name: "cancel-negations",
  equation: "neg(neg(x)) = not(not(x)) = x",
  exact: true,
  on: ["Neg", "Not"],
  rewrite(outer, patch) {
    const inner = patch.producer(outer, 0, outer.op.type);
    return inner && patch.replace(outer, inner.input());
  },
});

export const swapWhere = rule({
  name: "swap-where",
  equation: "where(not(c), x, y) = where(c, y, x)",
  exact: true,
  on: ["Where"],
  rewrite(node, patch) {
    const not = patch.producer(node, 0, "Not");
    return not && patch.replace(node, patch.op("Where", [not.input(), node.input(2), node.input(1)]));
  },
});

const WITH_NEGATION = either(op("Add", x, op("Neg", y)), op("Sub", x, op("Neg", y)));

export const absorbNegation = rule({
  name: "absorb-negation",
  equation: "x + neg(y) = x - y, and x - neg(y) = x + y",
  exact: true,
  on: ["Add", "Sub"],
  rewrite(node, patch) {
    if (node.op.version < NUMPY_BROADCASTING) return;
    const opposite = isOp(node.op, "Add") ? "Sub" : "Add";
    return replaceMatch(patch, node, WITH_NEGATION, (m) => patch.op(opposite, [m.value("x"), m.value("y")]));
  },
});

const WITH_RECIPROCAL = op("Mul", x, either(op("Reciprocal", y), op("Div", constant(1), y)));

export const absorbReciprocal = rule({
  name: "absorb-reciprocal",
  equation: "x·(1/y) = x/y, for floats",
  exact: false,
  on: ["Mul"],
  rewrite(node, patch) {
    if (node.op.version < NUMPY_BROADCASTING || !isFloat(patch.dtype(node.output()))) return;
    return replaceMatch(patch, node, WITH_RECIPROCAL, (m) => patch.op("Div", [m.value("x"), m.value("y")]));
  },
});

export const mergeIntegerConstants = rule({
  name: "merge-integer-constants",
  equation: "(x + a) + b = x + (a + b), and (x·a)·b = x·(a·b), for integers",
  exact: true,
  on: ["Add", "Mul"],
  rewrite(node, patch) {
    const { type, version } = node.op;
    if (version < NUMPY_BROADCASTING || isFloat(patch.dtype(node.output()))) return;
    return replaceMatch(patch, node, op(type, op(type, x, scalar("a")), scalar("b")), (m) =>
      patch.constantAt(m.value("x"))
        ? undefined
        : patch.op(type, [m.value("x"), patch.op(type, [m.value("a"), m.value("b")])]),
    );
  },
});
