import fc from "fast-check";
import { expect, test } from "vitest";
import * as D from "../../src/dims/index.ts";
import { Fact } from "../../src/graph/fact.ts";
import { compile, Tensor } from "../../src/index.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { makeOp } from "../../src/ops/spell.ts";
import { buildModel } from "../support/graphs.js";
import { CONDITION, put, rawModel } from "../support/nesting.js";

const resultOf = (model) => model.analyse().fact(model.outputs[0].outlet);
const floatShape = (g, x) => g.op("Cast", [g.op("Shape", [x])], { to: 1 });

/** The sizes of an empty tensor [n, 0], through float steps, and back. */
const detour = (steps) =>
  buildModel({ x: ["n", 0] }, (g, { x }) => {
    const step = (y, [type, operand]) =>
      g.op(type, operand === undefined ? [y] : [y, operand === "self" ? y : operand]);
    return g.op("Cast", [steps.reduce(step, floatShape(g, x))], { to: 7 });
  });

test.each([
  ["n//3", [["Div", 3], ["Floor"]]],
  ["(n + 1)//2", [["Mul", 0.5], ["Ceil"]]],
  ["n", [["Mul", "self"], ["Sqrt"]]],
  ["n*n", [["Pow", 2]]],
  [undefined, [["Mul", 0.7]]],
  [
    undefined,
    [
      ["Div", 3],
      ["Mul", 3],
    ],
  ],
])("a float detour gives %s", (expected, steps) => {
  const dim = resultOf(detour(steps)).values?.[0] ?? D.fresh("value");
  expect(D.asSymbol(dim)?.kind === "value" ? undefined : D.keyOf(dim)).toBe(expected && D.keyOf(D.parse(expected)));
});

test("a detour that is followed gives what float32 does, wherever its requirements hold", () => {
  const operand = fc.constantFrom(2, 3, 7, -2, 0.5, 1.5, 0.25, 0.1, 32);
  const step = fc.oneof(
    fc.tuple(fc.constantFrom("Add", "Sub", "Mul", "Div", "Min", "Max"), operand),
    fc.tuple(fc.constantFrom("Floor", "Ceil", "Round", "Neg", "Abs")),
  );
  const size = fc.oneof(fc.nat(40), fc.nat(2 ** 25), fc.integer({ min: 2 ** 24 - 9, max: 2 ** 24 + 9 }));
  let compared = 0;
  const property = fc.property(fc.array(step, { maxLength: 4 }), size, (steps, n) => {
    const model = detour(steps);
    const at = (dim) => D.evaluate(dim, new Map([["n", n]]));
    const said = at(resultOf(model).values?.[0] ?? Number.NaN);
    const holds = model.nodes.flatMap((node) => node.requirements).every(({ left, right }) => at(left) <= at(right));
    if (!holds || Number.isNaN(said)) return;
    compared++;
    expect(said).toBe(Number(interpret(model, [Tensor.zeros([n, 0], "float32")])[0].data[0]));
  });
  fc.assert(property, { numRuns: 150 });
  expect(compared).toBeGreaterThan(50);
});

test("computed scales give Resize its sizes", async () => {
  const model = buildModel({ x: ["n", "w"] }, (g, { x }) => {
    const sizes = floatShape(g, x);
    const target = g.op("Mul", [sizes, Tensor.from([1, 2], [2], "float32")]);
    return g.op("Resize", [x, undefined, g.op("Div", [target, sizes])]);
  });
  expect(Fact.format(resultOf(model))).toBe("float32[n, 2*w]");
  const { y0 } = await (await compile(model)).run({ x: Tensor.from([1, 2], [1, 2], "float32") });
  expect([...y0.data]).toEqual([1, 1, 2, 2]);
});

test("a Range on floats has its length", async () => {
  const model = buildModel({ x: ["n"] }, (g, { x }) => g.op("Range", [0, g.op("Squeeze", [floatShape(g, x)]), 0.5]));
  expect(Fact.format(resultOf(model))).toBe("float32[2*n]");
  const { y0 } = await (await compile(model)).run({ x: Tensor.zeros([2], "float32") });
  expect([...y0.data]).toEqual([0, 0.5, 1, 1.5]);
});

test.each([
  ["none", "[a, 7]"],
  ["add", undefined],
])("ScatterND with the reduction %s on a shape", (reduction, expected) => {
  const model = buildModel({ x: ["a", "b"] }, (g, { x }) =>
    g.op("ScatterND", [g.op("Shape", [x]), Tensor.from([1], [1, 1], "int64"), [7]], { reduction }),
  );
  const { values } = resultOf(model);
  expect(values && D.formatShape(values)).toBe(expected);
});

const loop = (state, build) => {
  const body = rawModel({ i: Fact.tensor("int64", []), c: CONDITION, state }, (m, _, c, s) => [c, build(m, s)]);
  return { body };
};

test("a float that a loop changes is not taken for its first value", () => {
  const attributes = loop([1], (m, s) => put(m, "twice", "Add", s, s));
  const inner = attributes.body;
  put(inner, "size", makeOp("Cast", { to: 7 }, 21), inner.inputs[2].outlet);
  buildModel({ x: ["n"] }, (g, { x }) => g.op("Loop", [3, undefined, floatShape(g, x)], attributes)).analyse();
  expect(inner.fact(inner.findOutlet("size")).values).toBeUndefined();
});

test("a short loop is followed iteration by iteration", () => {
  const attributes = loop(undefined, (m, s) => put(m, "twice", makeOp("Concat", { axis: 0 }, 21), s, s));
  const model = buildModel({ x: ["n"] }, (g, { x }) => g.op("Loop", [3, undefined, x], attributes));
  expect(Fact.format(resultOf(model))).toBe("float32[8*n]");
});

test("an op may have 150,000 inputs", () => {
  const model = rawModel({ x: ["n"] }, (m, x) =>
    m.addNode("sum", makeOp("Sum", {}, 21), Array(150_000).fill(x)).output(),
  );
  expect(Fact.format(resultOf(model))).toBe("float32[n]");
});
