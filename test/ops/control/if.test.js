import { expect, test } from "vitest";
import { Fact } from "../../../src/graph/fact.ts";
import { makeOp } from "../../../src/ops/spell.ts";
import { buildModel } from "../../support/graphs.js";
import { counting, describeOutputs, listOf, sizeOfAxis, tensor } from "../literals.js";
import { body, runChecked } from "./bodies.js";

const branch = (build) => body(0, (g, _, captured) => build(g, captured(0)));

const same = (g, x) => g.op("Identity", [x]);
const doubled = (g, x) => g.op("Concat", [x, x], { axis: 0 });
const squeezed = (g, x) => g.op("Squeeze", [x, [1]]);

const fed = (_, { flag }) => flag;
const always = (value) => (g) => g.constant(tensor(value));
const isLong = (g, { x }) => g.op("Less", [2, sizeOfAxis(g, x, 0)]);

const ifModel = (condition, yes, no) =>
  buildModel({ x: ["n", 2], flag: Fact.tensor("bool", []) }, (g, inputs) => {
    const op = makeOp("If", { then_branch: branch(yes), else_branch: branch(no) }, 21);
    return g.add(op, [condition(g, inputs)], 1, [inputs.x]);
  });

test.each([
  ["branches that agree", fed, same, same, "float32[n, 2]"],
  ["branches that differ in a size", fed, same, doubled, "float32[#, 2]"],
  ["branches that differ in rank", fed, same, (g, x) => g.op("Reshape", [x, [-1]]), "float32[…]"],
  ["a known condition", always(false), same, doubled, "float32[2*n, 2]"],
  ["a branch that cannot be taken", fed, squeezed, doubled, "float32[2*n, 2]"],
])("the facts of %s", (_, condition, yes, no, expected) => {
  expect(describeOutputs(ifModel(condition, yes, no))).toEqual([expected]);
});

test("the condition picks the branch that runs", () => {
  const run = (flag) => listOf(runChecked(ifModel(fed, same, doubled), [counting(1, 2), tensor(flag)])[0]).flat();
  expect(run(true)).toEqual([0, 1]);
  expect(run(false)).toEqual([0, 1, 0, 1]);
});

test("a condition on sizes gives an exact size", () => {
  const model = ifModel(isLong, same, doubled);
  expect(describeOutputs(model)[0]).not.toMatch(/[#?]/);
  const lengths = [0, 2, 3].map((n) => runChecked(model, [counting(n, 2), tensor(true)])[0].shape[0]);
  expect(lengths).toEqual([0, 4, 3]);
});

test.each([
  ["both branches contradict their facts", fed, squeezed, squeezed, "cannot squeeze"],
  ["the branch that is taken does", always(false), same, squeezed, "cannot squeeze"],
  ["the branches differ in type", fed, same, (g, x) => g.op("Shape", [x]), "but int64[2] in else_branch"],
  ["a branch has too many outputs", fed, same, (_, x) => [x, x], "else_branch has 2 outputs"],
  ["the condition is no scalar", always([true, true]), same, same, "must be one value, not 2"],
])("it is an error if %s", (_, condition, yes, no, message) => {
  expect(() => ifModel(condition, yes, no)).toThrow(message);
});
