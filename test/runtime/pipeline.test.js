import { expect, test } from "vitest";
import { Fact } from "../../src/graph/fact.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";
import { stepsOfRun } from "../support/steps.js";
import { seededTensor } from "../support/tensors.js";

const mean = (g, x) => g.op("ReduceMean", [x], { axes: [-1] });
const overRoot = (g, x) => g.op("Div", [x, g.op("Sqrt", [g.op("Add", [mean(g, g.op("Pow", [x, 2])), 1e-5])])]);
const scaled = (g, x) => g.op("Mul", [x, seededTensor([70])]);

function spelledSoftmax(g, x) {
  const powers = g.op("Exp", [g.op("Sub", [x, g.op("ReduceMax", [x], { axes: [1] })])]);
  return g.op("Div", [powers, g.op("ReduceSum", [powers], { axes: [1] })]);
}

test.each([
  ["LayerNorm", "normalise", (g, x) => scaled(g, overRoot(g, g.op("Sub", [x, mean(g, x)])))],
  ["RMSNorm", "normalise", (g, x) => scaled(g, overRoot(g, x))],
  ["Softmax", "softmax", spelledSoftmax],
])("%s that is spelled out in an old opset runs as one kernel", async (_, kernel, build) => {
  const model = buildModel({ x: ["n", 70] }, (g, { x }) => build(g, x), { opset: 11 });
  expect(await stepsOfRun(model, { x: seededTensor([3, 70]) })).toEqual([kernel]);
});

test("a short loop and its sequence need no interpreter", async () => {
  const inputs = { turn: Fact.tensor("int64", []), on: Fact.tensor("bool", []), x: [4] };
  const body = buildModel(inputs, (g, { on, x }) => [g.op("Identity", [on]), g.op("Tanh", [x])]);
  const model = buildModel({ x: [4] }, (g, { x }) => {
    const last = g.op("Loop", [Tensor.scalar(5, "int64"), Tensor.scalar(1, "bool"), x], { body });
    return g.op("SequenceAt", [g.op("SequenceConstruct", [x, last]), Tensor.scalar(1, "int64")]);
  });
  expect(await stepsOfRun(model, { x: seededTensor([4]) })).toEqual(["pointwise"]);
});
