import { expect, test } from "vitest";
import { Fact } from "../../src/graph/fact.ts";
import { inputOp } from "../../src/graph/op.ts";
import { Interpreter, interpret } from "../../src/interpreter/interpreter.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { Weight } from "../../src/tensor/weight.ts";
import { CONDITION, localFunction, localOp, put, putIf, rawModel } from "../support/nesting.js";

const run = (model, ...inputs) => interpret(model, inputs).map(({ data }) => [...data]);
const x = Tensor.from([1, -2]);

test("a value that is an output outlives its last reader", () => {
  const model = rawModel({ x: [2] }, (m, x) => {
    const neg = put(m, "neg", "Neg", x);
    return [put(m, "square", "Mul", neg, neg), neg, x];
  });
  expect(run(model, x).join(" ")).toBe("1,4 -1,2 1,-2");
});

test("an input's default is used only when it is left out", () => {
  const model = rawModel({ x: [2] }, (m, x) => put(m, "neg", "Neg", x));
  model.findNode("x").op = inputOp({ weight: Weight.of(Tensor.from([5, 6])) });
  expect([run(model), run(model, x)]).toEqual([[[-5, -6]], [[-1, 2]]]);
});

test("bodies read what they capture, and functions what they are given", () => {
  const functions = [localFunction("Twice", (m, p) => put(m, "sum", "Add", p, p))];
  const branches = [localOp("Twice"), "Neg"].map((op) => (body, x) => put(body, "y", op, x));
  const model = rawModel({ c: CONDITION, x: [2] }, (m, c, x) => putIf(m, c, [x], ...branches), { functions });
  expect([true, false].map((c) => run(model, Tensor.scalar(c), x))).toEqual([[[2, -4]], [[-1, 2]]]);
});

test("dead nodes do not run, and an observer sees the rest", () => {
  const model = rawModel({ x: [2] }, (m, x) => {
    put(m, "dead", localOp("Mystery"), x);
    return put(m, "neg", "Neg", x);
  });
  const seen = [];
  new Interpreter().run(model, [x], [], (outlet) => seen.push(model.outlet(outlet).name));
  expect(seen).toEqual(["x", "neg"]);
});

test("an error names the node and what it was given", () => {
  const model = rawModel({ x: ["n"], i: Fact.tensor("int64", [1]) }, (m, x, i) => put(m, "pick", "Gather", x, i));
  expect(() => run(model, x, Tensor.from([9n]))).toThrow(/node "pick" \(Gather\).*9.*x: float32\[2\]/s);
  const opaque = rawModel({ x: [2] }, (m, x) => put(m, "odd", localOp("Mystery"), x));
  expect(() => run(opaque, x)).toThrow('node "odd" (local.Mystery): tgc cannot run this operator');
});
