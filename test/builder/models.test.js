import { expect, test } from "vitest";
import * as g from "../../src/builder/index.ts";
import { load, Tensor, toOnnx, verify } from "../../src/index.ts";
import { DIGITS, fixture } from "../bin/process.js";
import { assertClose } from "../support/close.js";
import { reloaded, run, wave } from "../support/saved-models.js";

test("variables are saved as weights, with the contents that they had", async () => {
  const [x, w] = [g.placeholder("x", "float32", ["n"]), g.variable("y", [1])];
  const y = g.mul(x, w);
  w.assign([2]);
  const model = g.toModel({ y, again: y, x, w });
  w.assign([5]);
  const saved = await reloaded(model);
  expect(saved.inputs.map(({ name }) => name)).toEqual(["x"]);
  const results = await run(saved, { x: Tensor.from([3]) });
  expect(Object.entries(results).map(([name, tensor]) => `${name}=${tensor.get()}`)).toEqual([
    "y=6",
    "again=6",
    "x=3",
    "w=2",
  ]);
});

test("inputs can be ordered, and must have names of their own", () => {
  const [a, b, twin] = ["a", "b", "a"].map((name) => g.placeholder(name, "float32", []));
  expect(g.toModel({ y: g.sub(a, b) }, [b]).inputs.map(({ name }) => name)).toEqual(["b", "a"]);
  expect(() => g.toModel({ y: g.add(a, twin) })).toThrow('two inputs or outputs are named "a"');
  expect(() => g.toModel({ a: g.neg(a) })).toThrow('two inputs or outputs are named "a"');
  expect(() => g.toModel({ y: g.reshape(a, g.placeholder("s", "int64", ["rank"])) })).toThrow("type and rank");
});

test("a newer operator raises the opset of the whole model", async () => {
  const model = await reloaded(g.toModel({ y: g.swish(g.neg(g.placeholder("x", "float32", []))) }));
  expect([model.opsets.get(""), model.irVersion]).toEqual([24, 12]);
  expect((await run(model, { x: Tensor.scalar(-1) })).y.get()).toBeCloseTo(1 / (1 + Math.exp(-1)));
});

test("a loaded model is called twice, with processing around it", async () => {
  const [digits, image] = [await load(DIGITS), wave(2, 8, 8)];
  const before = toOnnx(digits);
  const x = g.placeholder("x", "float32", ["n", 8, 8]);
  const [a, b] = [g.neg(g.neg(x)), image].map((image) => g.call(digits, { image }).probabilities);
  const { mean } = await run(await reloaded(g.toModel({ mean: g.mean(a, b) })), { x: image });
  assertClose(mean, (await run(digits, { image })).probabilities);
  expect(toOnnx(digits)).toEqual(before);
  expect(() => g.call(digits, { imag: x })).toThrow(/no input "imag".*"image"/);
  expect(() => g.call(digits, {})).toThrow('no value was given for the input "image"');
  expect(() => g.call(digits, { image: wave(8, 8) })).toThrow("but was given float32[8, 8]");
});

test.each(["local_functions_ts17", "script_if_loop_ts13"])("%s is the same when called", async (name) => {
  const original = (await load(fixture(`exports/${name}/model.onnx`))).analyse();
  const placeholders = original.inputs.map(({ name, outlet, type }) => {
    const shape = type.shape.map(({ value }) => value);
    return [name, g.placeholder(name, original.fact(outlet).dtype, shape)];
  });
  const model = await reloaded(g.toModel(g.call(original, new Map(placeholders))));
  expect([model.opsets.get(""), model.functions]).toEqual([21, []]);
  expect(await verify(original, model)).toMatchObject({ same: true });
});

test("a body is a model", async () => {
  const [then_branch, else_branch] = [1, 2].map((value) => g.toModel({ y: g.neg(value) }));
  const flag = g.placeholder("flag", "bool", []);
  const [y] = g.if_(flag, { then_branch, else_branch });
  expect((await run(await reloaded(g.toModel({ y })), { flag: Tensor.scalar(false) })).y.get()).toBe(-2);
});

test("an output has the rank that the called model declares, where no other is known", async () => {
  const [x, s] = [g.placeholder("x", "float32", [4]), g.placeholder("s", "int64", ["rank"])];
  const callee = g.toModel({ y: g.reshape(x, g.placeholder("s", "int64", [2])) });
  const [data, sizes] = callee.inputs;
  callee.inputs = [data, { ...sizes, type: { ...sizes.type, shape: [{ value: "rank" }] } }];
  callee.setFact(sizes.outlet, s.fact);
  const { y } = g.call(callee, { x, s });
  expect(y.fact.shape).toBeUndefined();
  const model = await reloaded(g.toModel({ y }));
  expect(model.outputs[0].type.shape).toHaveLength(2);
  expect((await run(model, { x: wave(4), s: Tensor.from([1n, 4n]) })).y.shape).toEqual([1, 4]);
});
