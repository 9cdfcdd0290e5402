import { expect, test } from "vitest";
import { grad } from "../../src/grad/grad.ts";
import { Fact } from "../../src/graph/fact.ts";
import { bodiesOf, isStructural } from "../../src/graph/op.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";
import { localFunction, localOp, put, rawModel } from "../support/nesting.js";
import { branch } from "../support/size-graphs.js";

const floats = (...values) => Tensor.from(values, [values.length], "float32");
const names = (ports) => ports.map(({ name }) => name);
const run = (model, ...feeds) => interpret(model, feeds).map((y) => [...y.numbers()]);

/** y = (x·a)·b, where the weights are equal and would fold into one. */
function scaled() {
  const model = rawModel({ x: [2] }, (m, x) => {
    const [a, b] = ["a", "b"].map((name) => m.addConstant(name, floats(2, 3)));
    return put(m, "y", "Mul", put(m, "half", "Mul", x, a), b);
  });
  model.setOutputNames(["y"]);
  return model;
}

test("a weight keeps its own gradient, and stays a constant", () => {
  const source = scaled();
  const { model, notes } = grad(source, { wrt: ["a", "x"] });
  expect([names(model.inputs), names(model.outputs), notes]).toEqual([["x", "grad_y"], ["y", "grad_a", "grad_x"], []]);
  expect(run(model, floats(1, 10), floats(1, 2))).toEqual([
    [4, 90],
    [2, 60],
    [4, 18],
  ]);
  expect(names(source.inputs)).toEqual(["x"]);
});

test("an inner tensor can be differentiated, and a gradient that is always 0 gets a note", () => {
  const { model, notes } = grad(scaled(), { of: "half", wrt: ["x", "b"] });
  expect(run(model, floats(1, 10), floats(1, 1))).toEqual([
    [4, 90],
    [2, 3],
    [0, 0],
  ]);
  expect(notes).toEqual([expect.stringMatching(/"half" depends on "b" through integers or not at all/)]);
});

test("the result can be differentiated again", () => {
  const cube = buildModel({ x: ["n"] }, (g, { x }) => g.op("Pow", [x, Tensor.scalar(3, "float32")]));
  const { model } = grad(grad(cube, { wrt: ["x"] }).model, { of: "grad_x", wrt: ["x"] });
  expect(names(model.outputs)).toEqual(["y0", "grad_x", "grad_x_2"]);
  expect(run(model, floats(2), floats(1), floats(1))).toEqual([[8], [12], [12]]);
});

test("a function of an old opset is differentiated through its body", () => {
  const square = localFunction("square", (m, x) => put(m, "y", "Mul", x, x), { opset: 13 });
  const source = rawModel({ x: [1] }, (m, x) => put(m, "call", localOp("square"), x), {
    opset: 13,
    functions: [square],
  });
  expect(run(grad(source, { wrt: ["x"] }).model, floats(3), floats(1))).toEqual([[9], [6]]);
});

test("bodies off the path are raised with the model", () => {
  const total = (g, z) => g.op("ReduceSum", [z], { axes: [0] });
  const greatest = (g, z) => g.op("ReduceMax", [z], { axes: [0] });
  const build = (g, { x, z, flag }) => g.op("Mul", [x, ...branch(g, flag, [z], total, greatest)]);
  const { model } = grad(buildModel({ x: [1], z: [2], flag: Fact.tensor("bool", []) }, build, { opset: 11 }), {
    wrt: ["x"],
  });
  const inner = model.nodes.flatMap(({ op }) => bodiesOf(op)).flatMap(({ nodes }) => nodes);
  expect(inner.filter(({ op }) => !isStructural(op)).map(({ op }) => op.version)).toEqual([18, 18]);
  expect(run(model, floats(2), floats(3, 4), Tensor.scalar(1, "bool"), floats(1))).toEqual([[14], [7]]);
});

test.each([
  [{ wrt: ["half"] }, /no input or weight "half"; choose from "x", "a", "b"/],
  [{ of: "nothing", wrt: ["x"] }, /no tensor "nothing"; choose from "y"/],
  [{ wrt: [] }, /at least one/],
])("%j is refused", (options, message) => {
  expect(() => grad(scaled(), options)).toThrow(message);
});

test("integers, an open choice of output, and what opset 18 cannot say are refused", () => {
  const two = buildModel({ x: [2], i: Fact.tensor("int64", [1]) }, (g, { x, i }) => [g.op("Gather", [x, i]), x]);
  expect(() => grad(two, { wrt: ["x"] })).toThrow(/say which output.*"y0", "y1"/);
  expect(() => grad(two, { of: "y0", wrt: ["i"] })).toThrow(/"i" is int64\[1\], but only a tensor of floats/);
  const old = buildModel({ x: [2] }, (g, { x }) => g.op("Dropout", [x]), { opset: 6 });
  expect(() => grad(old, { wrt: ["x"] })).toThrow(
    /node "n_Dropout" \(Dropout\) of opset 6 cannot be written in opset 18/,
  );
});
