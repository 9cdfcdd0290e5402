import { expect, test } from "vitest";
import { initializerOp, storedValue } from "../../src/graph/op.ts";
import { load, optimize, Tensor, verify } from "../../src/index.ts";
import { formatVerification, verificationData } from "../../src/report/verification.ts";
import { Weight } from "../../src/tensor/weight.ts";
import { fixture } from "../bin/process.js";
import { buildModel } from "../support/graphs.js";

const PLAIN = { bold: String, dim: String, red: String, green: String, yellow: String };

const chain = (...steps) =>
  buildModel({ x: ["n", 6] }, (g, { x }) => steps.reduce((y, [type, ...rest]) => g.op(type, [y, ...rest]), x));

function withOtherNames(model) {
  for (const node of model.nodes.filter(({ inputs }) => inputs.length > 0)) {
    node.name = `other_${node.id}`;
    node.outputs[0].name = `t${node.id}`;
  }
  return model;
}

test("the first tensor that differs is named with its figures, whatever the second model calls it", async () => {
  const build = (bias) => chain(["Tanh"], ["Add", bias], ["Sin"], ["Neg"]);
  const original = build(1);
  const verification = await verify(original, withOtherNames(build(1.5)));
  const add = original.nodes.find(({ op }) => op.type === "Add");
  expect(verification.culprit).toMatchObject({
    node: add.name,
    tensor: add.outputs[0].name,
    counterpart: { node: `other_${add.id}`, op: "Add", tensor: `t${add.id}` },
    maxError: expect.closeTo(0.5),
  });
  expect(formatVerification(verification, PLAIN)).toMatch(
    /first to differ is the tensor .* \(Add\):\n {2}largest error 5.0e-1, cosine 0.9\d+\n {2}in the second model, it is the tensor "t\d"/,
  );
});

test.each([
  ["a node of another op", [["Tanh"], ["Sin"], ["Neg"]], [["Tanh"], ["Cos"], ["Neg"]], "Sin"],
  [
    "not a difference that is made good later",
    [["Mul", 2], ["Div", 2], ["Tanh"], ["Add", 1], ["Neg"]],
    [["Mul", 4], ["Div", 4], ["Tanh"], ["Add", 2], ["Neg"]],
    "Add",
  ],
  [
    "not a difference that rounding explains",
    [["Mul", 0.7], ["Add", 1000.1], ["Sub", 1000.1], ["Mul", 3], ["Neg"]],
    [["Mul", 0.7], ["Add", 1000.1], ["Add", -1000.1001], ["Max", 0], ["Neg"]],
    "Mul",
  ],
  ["another shape", [["Abs"], ["Reshape", [-1, 2]], ["Neg"]], [["Abs"], ["Reshape", [-1, 3]], ["Neg"]], "Reshape"],
])("%s", async (_, ours, theirs, op) => {
  const { culprit } = await verify(chain(...ours), withOtherNames(chain(...theirs)));
  expect(culprit.op).toBe(op);
});

test("a NaN has a figure in JSON", async () => {
  const verification = await verify(chain(["Abs"], ["Sqrt"], ["Neg"]), chain(["Abs"], ["Acosh"], ["Neg"]));
  expect(verificationData(verification).culprit).toMatchObject({ op: "Sqrt", maxError: "Infinity" });
});

test("a fault in an optimised model is found behind the layers that were folded rightly", async () => {
  const source = await load(fixture("exports/resnet_bn_ts11/model.onnx"));
  const { model } = optimize(source);
  const conv = model.order().filter(({ op }) => op.type === "Conv")[3];
  const bias = model.node(conv.input(2).node);
  const moved = storedValue(bias.op)
    .weight.tensor()
    .data.map((x) => x + 0.5);
  bias.op = initializerOp({ weight: Weight.of(Tensor.from(moved)) });
  expect((await verify(source, model)).culprit.counterpart.node).toBe(conv.name);
});

test("the second model may run on an engine, and a change that no run reaches stays unproved", async () => {
  const { runs, culprit } = await verify(chain(["Add", 1], ["Sin"]), chain(["Add", 2], ["Sin"]), { engine: "wasm" });
  expect([runs[0].engine, culprit.op]).toEqual(["wasm", "Add"]);
  const clipped = (bound) => chain(["Tanh"], ["Min", bound]);
  expect((await verify(clipped(5), clipped(6), { engine: "wasm" })).status).toBe("unproved");
  const longer = chain(["Tanh"], ["Neg"], ["Neg"]);
  expect((await verify(chain(["Tanh"]), longer, { engine: "wasm" })).status).toBe("same");
});
