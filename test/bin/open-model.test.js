import { expect, test } from "vitest";
import { openModel } from "../../bin/open-model.ts";
import { AnalysableModel as Model } from "../../src/analysis/index.ts";
import { Fact } from "../../src/graph/fact.ts";
import { makeOp } from "../../src/ops/spell.ts";
import { fixture, saved } from "./process.js";

/** x → relu → r → join → j → last → y, where `join` doubles the first axis and `last` adds z. */
function chain(z = [3]) {
  const model = new Model();
  const add = (name, tensor, type, inputs, attributes) =>
    model.addNode(name, makeOp(type, attributes, 21), inputs, [tensor]).output();
  const r = add("relu", "r", "Relu", [model.addInput("x", Fact.tensor("float32", ["batch", 3]))]);
  const j = add("join", "j", "Concat", [r, r], { axis: 0 });
  const y = add("last", "y", "Add", [j, model.addInput("z", Fact.tensor("float32", z))]);
  model.addOutput("y", y, { type: { kind: "tensor", dtype: "float32", shape: [{}, { value: 3 }] } });
  return saved(model);
}

async function signature(options, path) {
  const model = (await openModel(path ?? (await chain()), options)).analyse();
  const list = (ports) => ports.map(({ name, outlet }) => `${name} ${Fact.format(model.fact(outlet))}`).join(", ");
  return `${list(model.inputs)} → ${list(model.outputs)}`.replaceAll("float32", "");
}

test.each([
  [{ set: ["batch=2"] }, "x [2, 3], z [3] → y [4, 3]"],
  [{ inputFact: ["x=n,3"], set: ["n=1"] }, "x [1, 3], z [3] → y [2, 3]"],
  [{ outputs: ["relu", "j"] }, "x [batch, 3], z [3] → r [batch, 3], j [2*batch, 3]"],
  [{ inputs: ["r"], outputs: ["join"] }, "r [batch, 3] → j [2*batch, 3]"],
  [{ inputs: ["j,z"] }, "j [j_0, 3], z [3] → y [j_0, 3]"],
  [{ inputs: ["j,z"], set: ["batch=4"] }, "j [8, 3], z [3] → y [8, 3]"],
  [{ inputs: ["j,z"], set: ["j_0=5"] }, "j [5, 3], z [3] → y [5, 3]"],
  [{ inputs: ["j,z"], inputFact: ["j=7,1,3"] }, "j [7, 1, 3], z [3] → y [7, 1, 3]"],
])("%j", async (options, expected) => {
  expect(await signature(options)).toBe(expected);
});

test.each([
  [{ set: ["bacth=1"] }, 'did you mean "batch"?'],
  [{ set: ["n=1"] }, 'choose from "batch"'],
  [{ set: ["batch=1", "batch=2"] }, "two different values"],
  [{ inputFact: ["r=1,3"] }, 'no input named "r"; choose from "x", "z"'],
  [{ inputFact: ["x=1,4"] }, 'node "last"'],
  [{ outputs: ["joint"] }, 'did you mean "join"?'],
  [{ inputs: ["j"] }, 'still need the input "z"'],
])("refuses %j", async (options, message) => {
  await expect(signature(options)).rejects.toThrow(message);
});

test("a cut may drop a node that contradicts its facts", async () => {
  const path = await chain([4]);
  await expect(signature({ outputs: ["y"] }, path)).rejects.toThrow('node "last"');
  expect(await signature({ outputs: ["j"] }, path)).toContain("→ j [2*batch, 3]");
});

test.each([
  [
    ["x=2,5", "z=5"],
    [4, 5],
  ],
  [
    ["x=2,w", "z=1"],
    [4, "w"],
  ],
])("an output's declaration is corrected for %j", async (inputFact, shape) => {
  const { outputs } = await openModel(await chain(), { inputFact });
  expect(outputs[0].type.shape.map(({ value }) => value)).toEqual(shape);
});

test("--freeze-initializers takes the inputs with defaults away", async () => {
  const count = async (options) =>
    (await openModel(fixture("traps/initializer_overridable/model.onnx"), options)).inputs.length;
  expect([await count({}), await count({ freezeInitializers: true })]).toEqual([2, 1]);
});
