import { expect, test } from "vitest";
import * as g from "../../src/builder/index.ts";
import { Fact, InputError, InvalidModelError, Tensor } from "../../src/index.ts";
import { DEFINITIONS } from "../../src/ops/registry.ts";

const x = g.placeholder("x", "float32", ["n", 4]);
const factOf = (value) => Fact.format(value.fact);

test("a value knows its fact at once, and a mistake throws where it is made", () => {
  expect(factOf(g.matMul(x, Tensor.zeros([4, 3])))).toBe("float32[n, 3]");
  expect(factOf(g.reshape(x, g.concat([2, 2], g.shape(x, { end: 1 }), { axis: 0 })))).toBe("float32[2, 2, n]");
  const mistake = () => g.matMul(x, g.placeholder("w", "float32", [5, 3]));
  expect(mistake).toThrow(InvalidModelError);
  expect(mistake).toThrow(/MatMul.*x: float32\[n, 4\] +w: float32\[5, 3\]/s);
});

test("literals take the type that their input needs", () => {
  const types = (value) => value.inputs.map(({ fact }) => fact.dtype);
  expect(types(g.add(1, g.cast(x, { to: "int32" })))).toEqual(["int32", "int32"]);
  expect(types(g.pow(g.cast(x, { to: "float64" }), 0.1))).toEqual(["float64", "float64"]);
  expect(types(g.where(true, 1, 0))).toEqual(["bool", "float32", "float32"]);
  expect(types(g.gather(x, [0]))).toEqual(["float32", "int64"]);
  expect(types(g.clip(x, { max: 6 }))).toEqual(["float32", "float32"]);
});

test("several outputs come as a list", () => {
  expect(g.topK(x, [2]).map(factOf)).toEqual(["float32[n, 2]", "int64[n, 2]"]);
  expect(g.split(x, [1, 3], { axis: 1 }).map(factOf)).toEqual(["float32[n, 1]", "float32[n, 3]"]);
  expect(g.split(x, { axis: 1, outputs: 2 }).map(factOf)).toEqual(["float32[n, 2]", "float32[n, 2]"]);
  expect(factOf(g.dropout(x))).toBe("float32[n, 4]");
  expect(g.dropout(x, { outputs: 2 }).map(factOf)).toEqual(["float32[n, 4]", "bool[n, 4]"]);
});

test.each([
  [() => g.gather(x, 0.5), "Gather: int64 cannot hold 0.5"],
  [() => g.constant(300, "uint8"), "uint8 cannot hold 300"],
  [() => g.add(x, "1"), 'Add: float32 cannot hold "1"'],
  [() => g.constant([[1], [2, 3]]), "differ in length"],
  [() => g.softmax(x, { axsi: 1 }), /no attribute "axsi".*"axis"/],
  [() => g.softmax(x, { axis: 0.5 }), "axis must be of type int"],
  [() => g.reduceSum(x, [0], { axes: [1] }), "axes is given twice"],
  [() => g.split(x), "give `outputs`"],
  [() => g.placeholder("p", "float", [1]), '"float" is not an element type'],
  [() => g.placeholder("p", "float32", [-1]), 'the shape of "p"'],
])("what cannot be meant is refused: %s", (make, message) => {
  expect(make).toThrow(InputError);
  expect(make).toThrow(message);
});

test("a value prints, and visits its ancestors", () => {
  const twice = g.add(x, x);
  const top = g.mul(twice, twice);
  expect([x, twice].map(String)).toEqual(["x: float32[n, 4]", `${twice.name}: float32[n, 4] = Add(x, x)`]);
  expect([x, g.constant(1), g.variable("v", 1), top].map(({ isSource }) => isSource)).toEqual([
    true,
    true,
    true,
    false,
  ]);
  const ranks = (options) => {
    const seen = [];
    top.visit((value) => seen.push(value.topologicalRank), options);
    return seen;
  };
  expect(ranks()).toEqual([2, 1, 0]);
  expect(ranks({ everyPath: true })).toEqual([2, 1, 0, 0, 1, 0, 0]);
});

test("a chain may be deeper than the stack", () => {
  let value = x;
  for (let i = 0; i < 15_000; i++) value = g.neg(value);
  let visits = 0;
  for (const everyPath of [false, true]) value.visit(() => visits++, { everyPath });
  expect([visits, value.topologicalRank, g.toModel({ value }).nodes.length]).toEqual([30_002, 15_000, 15_001]);
});

test("every standard operator that tgc defines has a function", () => {
  const names = new Set(Object.keys(g).map((name) => name.toLowerCase().replace("_", "")));
  const standard = [...DEFINITIONS.values()].filter(({ domain, signatures }) => !domain && !signatures);
  const missing = standard.map(({ type }) => type).filter((type) => !names.has(type.toLowerCase()));
  expect(missing.sort()).toEqual(["Scatter", "Upsample"]);
});
