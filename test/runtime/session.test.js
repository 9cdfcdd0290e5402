import { describe, expect, test, vi } from "vitest";
import { InputError, UnsupportedError } from "../../src/errors.ts";
import { load } from "../../src/formats/load.ts";
import { Fact } from "../../src/graph/fact.ts";
import { Interpreter } from "../../src/interpreter/interpreter.ts";
import { createOp } from "../../src/ops/registry.ts";
import { compile } from "../../src/runtime/compile.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";
import { seededTensor } from "../support/tensors.js";

const values = (tensor) => Array.from(tensor.data, Number);

describe.each(["wasm", "reference"])("a session on %s", (engine) => {
  const open = (inputs, build) => compile(buildModel(inputs, build), { engine });

  test("names what is wrong with the feeds", async () => {
    const session = await open({ x: ["n", 3] }, (g, { x }) => g.op("Relu", [x]));
    const x = seededTensor([2, 3]);
    await expect(session.run({})).rejects.toThrow('no value was given for the input "x" (float32[n, 3])');
    await expect(session.run({ x, w: x })).rejects.toThrow('no input "w"; it has "x"');
    await expect(session.run({ x: seededTensor([3, 2]) })).rejects.toThrow("wrong shape: it is float32[3, 2]");
    await expect(session.run({ x: x.cast("int32") })).rejects.toThrow("wrong type");
    await expect(session.run({ x: [1, 2, 3] })).rejects.toThrow(InputError);
    session.release();
    await expect(session.run({ x })).rejects.toThrow("released");
  });

  test("refuses sizes that a node cannot take, and runs on afterwards", async () => {
    const session = await open({ a: ["m", "k"], b: ["j", 2] }, (g, { a, b }) => g.op("MatMul", [a, b]));
    await expect(session.run({ a: seededTensor([2, 3]), b: seededTensor([4, 2]) })).rejects.toThrow(/MatMul.*3.*4/s);
    const { y0 } = await session.run({ a: Tensor.from([2], [1, 1]), b: Tensor.from([3, 4], [1, 2]) });
    expect(values(y0)).toEqual([6, 8]);
  });

  test("runs inputs whose axes share a name but not a size", async () => {
    const session = await open({ a: ["n"], b: ["n"] }, (g, { a, b }) => g.op("Concat", [a, b], { axis: 0 }));
    const { y0 } = await session.run({ a: Tensor.from([1]), b: Tensor.from([2, 3]) });
    expect(values(y0)).toEqual([1, 2, 3]);
  });

  test("runs an input of undeclared rank at several ranks", async () => {
    const session = await open({ x: Fact.tensor("float32") }, (g, { x }) => g.op("ReduceSum", [x], { keepdims: 0 }));
    for (const shape of [[4], [2, 2], [1, 4, 1]]) {
      expect(values((await session.run({ x: Tensor.from([1, 2, 3, 4], shape) })).y0)).toEqual([10]);
    }
  });

  test("names the Gather whose index is out of range", async () => {
    const table = Tensor.from([10, 20, 30]);
    const session = await open({ i: Fact.tensor("int64", ["n"]) }, (g, { i }) => g.op("Gather", [table, i]));
    await expect(session.run({ i: Tensor.from([0n, 2n ** 32n]) })).rejects.toThrow(/\(Gather\).*out of range/);
    expect(values((await session.run({ i: Tensor.from([-1n, 1n]) })).y0)).toEqual([30, 20]);
  });

  test("names a Div whose divisor is 0, though it reads only weights", async () => {
    const column = Tensor.from(new Int32Array(600).fill(7), [600, 1]);
    const row = Tensor.from(Int32Array.from({ length: 600 }, (_, i) => i));
    const build = (g, { x }) => g.op("Add", [x, g.op("Div", [column, row])]);
    const x = Tensor.from(Int32Array.of(1));
    const run = open({ x: Fact.tensor("int32", [1]) }, build).then((session) => session.run({ x }));
    await expect(run).rejects.toThrow(/\(Div\).*divided by zero/);
  });

  test("plans again after a size that depends on data", async () => {
    const session = await open({ x: ["n"] }, (g, { x }) => {
      const doubled = g.op("Mul", [x, 2]);
      const count = g.op("ReduceSum", [g.op("Cast", [g.op("Greater", [x, 0])], { to: 7 })]);
      const kept = g.op("Slice", [doubled, [0], count]);
      return g.op("Concat", [g.op("Neg", [kept]), doubled], { axis: 0 });
    });
    const run = async (x) => values((await session.run({ x: Tensor.from(x) })).y0);
    expect(await run([1, -2, 3])).toEqual([-2, 4, 2, -4, 6]);
    expect(await run([-1, -2, -3])).toEqual([-2, -4, -6]);
    expect(await run(new Array(500).fill(1))).toEqual([...new Array(500).fill(-2), ...new Array(500).fill(2)]);
    expect(await run([1, -2, 3])).toEqual([-2, 4, 2, -4, 6]);
  });

  test("gives results that share no memory", async () => {
    const session = await open({ x: [2] }, (g, { x }) => {
      const negated = g.op("Neg", [x]);
      return [x, negated, negated, g.constant(Tensor.from([5, 6]))];
    });
    const x = Tensor.from([1, 2]);
    const first = await session.run({ x });
    for (const name of ["y0", "y1", "y3"]) first[name].data.fill(0);
    expect(values(first.y2)).toEqual([-1, -2]);
    expect(Object.values(await session.run({ x })).map(values)).toEqual([
      [1, 2],
      [-1, -2],
      [-1, -2],
      [5, 6],
    ]);
  });

  test("lists every unsupported op before it runs", async () => {
    const model = buildModel({ x: [2] }, (_, { x }) => x, { opsets: [["vendor", 1]] });
    for (const type of ["Foo", "Bar", "Foo"]) {
      const op = createOp({ domain: "vendor", type, version: 1, attributes: new Map() });
      const name = `${type}${model.nextId}`;
      model.addOutput(name, model.addNode(name, op, [model.inputs[0].outlet]).output());
    }
    const error = await compile(model, { engine }).catch((refusal) => refusal);
    expect(error).toBeInstanceOf(UnsupportedError);
    expect(error.message).toMatch(/vendor\.Foo.*and 1 more.*vendor\.Bar/s);
  });
});

test("what is not a model or a flat list of values is named", async () => {
  const model = buildModel({ x: [2] }, (g, { x }) => g.op("Relu", [x]));
  await expect(compile({ model })).rejects.toThrow("expected a Model");
  await expect((await compile(model)).run()).rejects.toThrow('no value was given for the input "x"');
  expect(() => Tensor.from([[1], [2]])).toThrow("one flat list");
  expect(() => Tensor.from([1], [1], "float")).toThrow('"float" is not an element type');
});

test("the digits demo runs wholly on kernels, and a new batch size compiles nothing", async () => {
  const session = await compile(await load("fixtures/digits/model.onnx"));
  const [interpreted, compiled] = [vi.spyOn(Interpreter.prototype, "runNode"), vi.spyOn(WebAssembly, "Module")];
  for (const batch of [1, 3, 17]) {
    const { probabilities } = await session.run({ image: seededTensor([batch, 8, 8]) });
    expect(probabilities.shape).toEqual([batch, 10]);
  }
  expect([interpreted.mock.calls.length, compiled.mock.calls.length]).toEqual([0, 0]);
  vi.restoreAllMocks();
});
