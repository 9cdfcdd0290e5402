import { expect, test } from "vitest";
import { differentiate } from "../../src/grad/differentiate.ts";
import { Fact } from "../../src/graph/fact.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";

const floats = (values, shape) => Tensor.from(values, shape, "float32");

/** The gradient of the sum of the output with respect to every input, as plain lists. */
function gradientsAt(model, feeds) {
  const [wrt, y] = [model.inputs.map(({ outlet }) => outlet), model.outputs[0].outlet];
  const { shape } = interpret(model, feeds)[0];
  const seed = model.addInput("seed", Fact.tensor("float32", model.fact(y).shape));
  model.outputs = differentiate(model, y, wrt, seed).map((outlet, index) => ({ name: `d${index}`, outlet }));
  model.checkEdges();
  return interpret(model.analyse(), [...feeds, floats([1], []).broadcastTo(shape)]).map((d) => [...d.numbers()]);
}

test.each([
  { a: [2], b: [3, 4, 5], da: [12], db: [2, 2, 2] },
  { a: [1, 2], b: [3, 4], da: [3, 4], db: [1, 2] },
  { a: [2], b: [3], da: [3], db: [2] },
  { a: [2], b: [], da: [0], db: [] },
])("a symbol may turn out to be 1: $a × $b", ({ a, b, da, db }) => {
  const model = buildModel({ a: ["n"], b: ["m"] }, (g, x) => g.op("Mul", [x.a, x.b]));
  expect(gradientsAt(model, [floats(a), floats(b)])).toEqual([da, db]);
});

test("what the output does not depend on gets zeros", () => {
  const model = buildModel({ x: [1, 2], w: [2, 1], idle: ["n"] }, (g, { x, w }) => g.op("MatMul", [x, w]));
  const feeds = [floats([1, 2], [1, 2]), floats([3, 4], [2, 1]), floats([5, 6, 7])];
  expect(gradientsAt(model, feeds)).toEqual([
    [3, 4],
    [1, 2],
    [0, 0, 0],
  ]);
});

test.each([
  ["Sigmoid", [0, 0.25, 0]],
  ["Softplus", [0, 0.5, 1]],
  ["Elu", [0, 1, 1]],
  ["Relu", [0, 0, 1]],
  ["Abs", [-1, 0, 1]],
  ["Gelu", [0, 0.5, 1]],
])("%s has its usual slope at 0, and no NaN far from it", (type, slopes) => {
  const model = buildModel({ x: [3] }, (g, { x }) => g.op(type, [x]));
  expect(gradientsAt(model, [floats([-200, 0, 200])])[0].map((slope) => slope + 0)).toEqual(slopes);
});

test("an op without a gradient is named, unless only integers come of it", () => {
  const build = (finish) => buildModel({ x: [1, 1] }, (g, { x }) => finish(g, g.op("Det", [x]), x));
  const feeds = [floats([2], [1, 1])];
  expect(() =>
    gradientsAt(
      build((_, det) => det),
      feeds,
    ),
  ).toThrow(/cannot differentiate node "n_Det" \(Det\)/);
  const whole = (g, det, x) => g.op("Mul", [x, g.op("Cast", [g.op("Cast", [det], { to: 7 })], { to: 1 })]);
  expect(gradientsAt(build(whole), feeds)).toEqual([[2]]);
});
