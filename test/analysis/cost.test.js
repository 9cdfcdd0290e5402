import { expect, test } from "vitest";
import { costOf, countParameters } from "../../src/analysis/cost.ts";
import { openings } from "../../src/analysis/open.ts";
import * as D from "../../src/dims/index.ts";
import { Fact } from "../../src/graph/fact.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";
import { CONDITION, localFunction, localOp, put, putIf, rawModel } from "../support/nesting.js";

const text = ({ value, isLowerBound }) => `${isLowerBound ? "at least " : ""}${D.format(value)}`;
const flops = (model) => text(costOf(model.analyse()).flops);
const negate = (m, x) => put(m, "neg", "Neg", x);

test("a layer's cost is symbolic, and weights are no activations", () => {
  const model = buildModel({ x: ["n", 3] }, (g, { x }) =>
    g.op("Neg", [g.op("MatMul", [x, Tensor.zeros([3, 5], "float32")])]),
  ).analyse();
  const cost = costOf(model);
  expect([text(cost.flops), text(cost.peakBytes), countParameters(model)]).toEqual(["35*n", "40*n", 15]);
  expect([...cost.nodes.values()].slice(-2).map((node) => text(node.flops))).toEqual(["30*n", "5*n"]);
});

test("a call counts each time, and a loop's body for each iteration", () => {
  const functions = [localFunction("F", negate)];
  const calls = (m, x) => put(m, "second", localOp("F"), put(m, "first", localOp("F"), x));
  expect(flops(rawModel({ x: ["n"] }, calls, { functions }))).toBe("2*n");
  const body = rawModel({ i: Fact.tensor("int64", []), c: CONDITION, s: undefined }, (m, _, c, s) => [c, negate(m, s)]);
  expect(flops(buildModel({ x: ["n"] }, (g, { x }) => g.op("Loop", [7, undefined, x], { body })))).toBe("7*n");
});

test("a branch that data chooses gives a lower bound", () => {
  const twice = (m, x) => put(m, "again", "Neg", negate(m, x));
  expect(flops(rawModel({ c: CONDITION, x: ["n"] }, (m, c, x) => putIf(m, c, [x], negate, twice)))).toBe("at least n");
});

test("an opaque op gives a lower bound, and is named as the origin of what is open", () => {
  const model = rawModel({ x: ["n"] }, (m, x) => put(m, "abs", "Abs", put(m, "odd", localOp("Odd"), negate(m, x))));
  expect(flops(model)).toBe("at least n");
  const found = openings(model).map(({ node, reason, outlets }) => [
    node.name,
    reason,
    outlets.map(({ name }) => name),
  ]);
  expect(found).toEqual([["odd", "tgc does not know this operator", ["odd", "abs"]]]);
});
