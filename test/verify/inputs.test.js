import { expect, test } from "vitest";
import { AnalysableModel as Model } from "../../src/analysis/index.ts";
import { Fact } from "../../src/graph/fact.ts";
import { captureOp } from "../../src/graph/op.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { makeOp } from "../../src/ops/spell.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { randomInputs } from "../../src/verify/inputs.ts";
import { buildModel } from "../support/graphs.js";

const draw = (inputs, build, given = {}, seed = 0) =>
  randomInputs(buildModel(inputs, build), new Map(Object.entries(given)), seed);

const all = (_, inputs) => Object.values(inputs);

test.each([
  ["nothing", { x: ["n", 3] }, (g, { x }) => g.op("Relu", [x]), [[2, 3]]],
  ["an inner size", { x: ["m", "k"] }, (g, { x }) => g.op("MatMul", [x, Tensor.zeros([777, 1])]), [[2, 777]]],
  ["a baked-in batch", { x: ["n", 6] }, (g, { x }) => g.op("Reshape", [x, [1, 6]]), [[1, 6]]],
  ["a product", { x: ["h", "w"] }, (g, { x }) => g.op("Reshape", [x, [35]]), [[1, 35]]],
  ["a multiple", { x: ["n"] }, (g, { x }) => g.op("Reshape", [x, [-1, 12]]), [[12]]],
  ["a window", { x: ["n", 1, "t"] }, (g, { x }) => g.op("Conv", [x, Tensor.zeros([1, 1, 9])]), [[2, 1, 9]]],
  [
    "a link across other symbols",
    { x: ["a"], between: ["b", "c", "d", "e"], y: ["f"] },
    (g, { x, y }) => g.op("Reshape", [g.op("Mul", [g.op("Unsqueeze", [x, [1]]), y]), [49]]),
    [[1], [2, 2, 2, 2], [49]],
  ],
])("sizes respect %s", (_, inputs, build, shapes) => {
  const model = buildModel(inputs, build);
  const values = [...randomInputs(model, new Map()).values()];
  expect(values.map(({ shape }) => shape)).toEqual(shapes);
  expect(interpret(model, values)[0].size).toBeGreaterThan(0);
});

test("sizes suit the branches too, as far as those agree", () => {
  const branch = (width) => {
    const body = new Model();
    const x = body.addNode("x", captureOp(0)).output();
    const weight = body.addConstant("w", Tensor.zeros([width, 1]));
    body.addOutput("y", body.addNode("y", makeOp("MatMul", {}, 21), [x, weight]).output());
    return body;
  };
  const choice = makeOp("If", { then_branch: branch(40), else_branch: branch(50) }, 21);
  const inputs = { x: ["n"], flag: Fact.tensor("bool", []) };
  expect(draw(inputs, (g, { x, flag }) => g.add(choice, [flag], 1, [x])).get("x").shape).toEqual([40]);
});

test("given inputs are left alone, and decide the sizes that they share", () => {
  const made = draw({ a: ["n", 3], b: ["n", "m"] }, all, { a: Tensor.zeros([5, 3]) });
  expect([...made].map(([name, value]) => `${name} ${value}`)).toEqual(["b float32[5, 2]"]);
});

test("values suit their type, and follow the seed", () => {
  const inputs = Object.fromEntries(["float16", "int64", "bool"].map((type) => [type, Fact.tensor(type, [200])]));
  const [made, again, other] = [1, 1, 2].map((seed) => draw(inputs, all, {}, seed));
  expect(again).toEqual(made);
  expect(other).not.toEqual(made);
  const halves = made.get("float16").data;
  expect([Math.min(...halves), Math.max(...halves)].map((end) => end.toFixed(1))).toEqual(["-1.0", "1.0"]);
  expect(Tensor.from(halves, [200], "float16").data).toEqual(halves);
  expect(new Set(made.get("int64").data)).toEqual(new Set([0n, 1n]));
  expect(new Set(made.get("bool").data)).toEqual(new Set([0, 1]));
});

test("a sequence has items of the declared type", () => {
  const { items } = draw({ s: { kind: "sequence", element: Fact.tensor("string", [3]) } }, all).get("s");
  expect(items.map(String)).toEqual(["string[3]", "string[3]"]);
});

test("an input of unknown rank is refused", () => {
  expect(() => draw({ x: Fact.tensor("float32") }, all)).toThrow('cannot make up the input "x"');
});
