/** Files that break ONNX's rules, and that onnxruntime loads. Each expected value is what onnxruntime gives. */
import { expect, test } from "vitest";
import { load, optimize, Tensor, toOnnx } from "../../src/index.ts";
import { body, found, graph, n, value, weight } from "../lint/graphs.js";
import { reloaded, run } from "../support/saved-models.js";
import { onnxOf } from "./files.js";

const w = (...data) => weight("w", "float32[2]", data);
const add = n("Add", "x w", "y");
const constant = (...values) => ({ ...n("Constant", "", "w", { value_floats: values }), inputs: [] });
const local = (domain, name, op, opset = 17) => ({
  name,
  domain,
  inputs: ["a"],
  outputs: ["b"],
  opsets: { "ai.onnx": opset },
  nodes: [n(op, "a", "b")],
});
const binarizer = (output) => n("Binarizer", "x", output, {}, { domain: "ai.onnx.ml" });
const choose = (then_branch) => n("If", "c", "y", { then_branch, else_branch: body([n("Neg", "x", "e")], ["e"]) });
const yes = { initializers: [weight("c", "bool[]", [true])] };
const listing = { ...body([n("Add", "x w", "t")], ["t"], [value("w", "float32[2]")]), initializers: [w(5, 6)] };

test.each([
  ["a domain that is not imported", [binarizer("y")], {}, [1, 0], "missing-opset y"],
  ["such a domain in a body", [choose(body([binarizer("t")], ["t"]))], yes, [1, 0], "missing-opset t"],
  ["two initializers of one name", [add], { initializers: [w(1, 2), w(5, 6)] }, [6, 4], "duplicate-tensor w"],
  [
    "a Constant that repeats an initializer",
    [constant(5, 6), add],
    { initializers: [w(1, 2)] },
    [6, 4],
    "duplicate-tensor w",
  ],
  ["two Constants of one name", [constant(1, 2), constant(5, 6), add], {}, [6, 4], "duplicate-tensor w"],
  ["a branch that lists its weight as an input", [choose(listing)], yes, [6, 4], undefined],
  [
    "a function named like an operator",
    [n("Abs", "x", "y")],
    { functions: [local("ai.onnx", "Abs", "Neg")] },
    [1, 2],
    "shadowed-function y",
  ],
  [
    "a function named like a withdrawn operator",
    [n("Scale", "x", "y")],
    { functions: [local("ai.onnx", "Scale", "Neg")] },
    [-1, 2],
    undefined,
  ],
  [
    "two functions of one name",
    [n("F", "x", "y", {}, { domain: "local" })],
    { opsets: { local: 1 }, functions: [local("local", "F", "Abs"), local("local", "F", "Neg")] },
    [-1, 2],
    "duplicate-function",
  ],
])("a file with %s runs", async (_, nodes, parts, expected, finding) => {
  const file = graph(nodes, parts);
  const model = await load(file);
  for (const candidate of [model, await reloaded(model), await reloaded(optimize(model).model)]) {
    expect([...(await run(candidate, { x: Tensor.from([1, -2], [1, 2]) })).y.data]).toEqual(expected);
  }
  if (finding) expect(await found(file)).toContain(finding);
});

test("a saved model has the imports of its source", async () => {
  expect(await found(toOnnx(await load(graph([binarizer("y")]))))).toEqual(["missing-opset y"]);
});

const vector = (name) => ({ name, type: { tensorType: { elemType: 1, shape: { dim: [{ dimValue: 1 }] } } } });
const negating = (source, parts) => ({
  input: [vector("x")],
  node: [{ opType: "Neg", input: [source], output: ["y"] }],
  output: [vector("y")],
  ...parts,
});
const truncated = { initializer: [{ name: "w", dataType: 1, dims: [1], rawData: new Uint8Array(3) }] };

test.each([
  ["a broken initializer that nothing uses", onnxOf(negating("x", truncated)), "malformed-weight w"],
  ["IR version 0", onnxOf(negating("x"), { irVersion: 0 }), "malformed-graph"],
])("a file with %s runs", async (_, file, finding) => {
  const model = await reloaded(await load(file));
  expect([...(await run(model, { x: Tensor.from([2]) })).y.data]).toEqual([-2]);
  expect(await found(file)).toContain(finding);
});

test("a broken initializer that only a body reads is refused", async () => {
  const g = negating("w", { input: [] });
  const attribute = ["then_branch", "else_branch"].map((name) => ({ name, type: 5, g }));
  const node = [{ opType: "If", input: ["x"], output: ["y"], attribute }];
  await expect(load(onnxOf(negating("x", { ...truncated, node })))).rejects.toThrow("takes 4 bytes, but it has 3");
});
