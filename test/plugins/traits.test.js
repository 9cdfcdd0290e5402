/** A plugin's operator is treated by its traits, as a built-in one is. */
import { expect, test } from "vitest";
import { inputRequirements } from "../../src/analysis/requirements.ts";
import { addPlugin, D, F, Fact, Model, op, opName, optimize, withDynamicBatch } from "../../src/index.ts";
import { domainOf } from "../../src/verify/domains.ts";

const define = (type, inputs, meaning) => ({
  domain: "org.traits",
  type,
  signatures: [[1, inputs, "Y:T", {}, { T: "float32" }]],
  ...meaning,
});

const hypot = (_, a, b) => F.sqrt(F.add(F.mul(a, a), F.mul(b, b)));

const lookUp = {
  infer: (node) => [node.shape(1)],
  evaluate: (node) => [node.result(node.ints(1).map((index) => node.tensor(0).data.at(index)))],
};

const pathAlong = (axis) => ({ inputs: [{ slot: 0, axis }], outputs: [{ slot: 0, axis }], passage: { kind: "each" } });

const negation = {
  infer: (node) => [node.shape(0)],
  evaluate: (node) => [node.result(node.tensor(0).data.map((x) => -x))],
};

addPlugin({
  name: "traits",
  operators: [
    define("Ravel", "X:T", { reshape: (node) => [D.product(node.shape(0))] }),
    define("Hypot", "A:T B:T", { formula: hypot, commutes: "exactly" }),
    define("PlainHypot", "A:T B:T", { formula: hypot }),
    define("LookUp", "X:T I:int64", { ...lookUp, indexInputs: (node) => [{ slot: 1, sizes: node.shape(0) }] }),
    define("Flip", "X:T", {
      ...negation,
      axes: (node) => node.shape(0).map((_, axis) => pathAlong(axis)),
      axisParameters: () => [],
    }),
    define("PlainFlip", "X:T", negation),
    define("BadFlip", "X:T", { ...negation, axes: () => [pathAlong(2)] }),
    define("BadLookUp", "X:T I:int64", { ...lookUp, indexInputs: () => [1] }),
  ],
});

/** `build` gets the inputs, and a function that adds a node and gives its output. */
function modelOf(inputs, build) {
  const model = new Model({ opsets: Object.entries({ "": 21, "org.traits": 1 }) });
  const outlets = Object.entries(inputs).map(([name, fact]) => model.addInput(name, fact));
  const add = (type, ...operands) =>
    model.addNode(`n${model.nodes.length}`, op(type, {}, type.includes(".") ? 1 : 21), operands).output();
  model.addOutput("y", build(add, ...outlets));
  return model;
}

const MATRIX = Fact.tensor("float32", [2, 3]);

const optimizedTypes = (model) =>
  optimize(model)
    .model.nodes.map((node) => opName(node.op))
    .filter((name) => name !== "Input" && name !== "Initializer");

test("a chain of reshapes is merged, whoever defines them", () => {
  const model = modelOf({ x: MATRIX }, (add, x) =>
    add("Relu", add("org.traits.Ravel", add("Flatten", add("org.traits.Ravel", x)))),
  );
  expect(optimizedTypes(model).filter((name) => name !== "Relu")).toHaveLength(1);
});

test.each([
  ["org.traits.Hypot", 1],
  ["org.traits.PlainHypot", 2],
])("f(a, b) and f(b, a) are merged only if f commutes: %s", (type, count) => {
  const model = modelOf({ a: MATRIX, b: MATRIX }, (add, a, b) => add("Div", add(type, a, b), add(type, b, a)));
  expect(optimizedTypes(model).filter((name) => name === type)).toHaveLength(count);
});

const lookingUp = (type) =>
  modelOf({ table: Fact.tensor("float32", [7]), ids: Fact.tensor("int64", [3]) }, (add, table, ids) =>
    add(type, table, ids),
  ).analyse();

test("an input that holds indices has a range, in analysis and in verify", () => {
  const model = lookingUp("org.traits.LookUp");
  expect(inputRequirements(model)).toMatchObject([{ input: "ids", least: -7, below: 7 }]);
  expect(domainOf(model, model.inputs[1]).limits).toEqual([7]);
});

test("index inputs in the wrong form are blamed on the plugin", () => {
  const model = lookingUp("org.traits.BadLookUp");
  expect(() => domainOf(model, model.inputs[1])).toThrow(/BadLookUp.*in indexInputs.*a list of \{ slot, sizes \}/s);
});

test("an axis map lets a batch through, and with axis parameters, Transposes cancel across the op", async () => {
  const across = (type) =>
    modelOf({ x: Fact.tensor("float32", [1, 3]) }, (add, x) =>
      add("Transpose", add(`org.traits.${type}`, add("Transpose", x))),
    );
  const { report } = await withDynamicBatch(across("Flip"), "N");
  expect(report.outputs).toEqual({ y: 0 });
  expect([...optimize(across("Flip")).report.after.keys()]).toEqual(["org.traits.Flip"]);
  await expect(withDynamicBatch(across("PlainFlip"), "N")).rejects.toThrow(/PlainFlip/);
  await expect(withDynamicBatch(across("BadFlip"), "N")).rejects.toThrow(/BadFlip.*in axes.*input 0 has no axis 2/s);
});
