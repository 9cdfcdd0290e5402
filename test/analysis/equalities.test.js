import fc from "fast-check";
import { describe, expect, test } from "vitest";
import * as D from "../../src/dims/index.ts";
import { Fact } from "../../src/graph/fact.ts";
import { compile, optimize, Tensor } from "../../src/index.ts";
import { makeOp } from "../../src/ops/spell.ts";
import { buildModel } from "../support/graphs.js";
import { CONDITION, localOp, put, putIf, rawModel } from "../support/nesting.js";

const outputs = (model) => model.analyse().outputs.map(({ outlet }) => Fact.format(model.fact(outlet)));
const inputs = (model) => model.inputs.map(({ outlet }) => Fact.format(model.fact(outlet)));
const ones = (...shape) => Tensor.from(new Array(shape.reduce((a, b) => a * b, 1)).fill(1), shape, "float32");
const concat = (axis) => makeOp("Concat", { axis }, 21);

const linked = () =>
  buildModel({ x: ["a", 2], y: ["b", 2] }, (g, { x, y }) => [g.op("Add", [x, y]), g.op("Concat", [x, y], { axis: 1 })]);

const regrouped = () =>
  buildModel({ x: ["n"] }, (g, { x }) => g.op("Reshape", [g.op("Neg", [g.op("Reshape", [x, [-1, 4]])]), [-1]]));

describe("what a node forces", () => {
  test("collapses an earlier broadcast, and leaves the inputs their own symbols", () => {
    const model = linked();
    expect(outputs(model)).toEqual(["float32[a, 2]", "float32[a, 4]"]);
    expect(inputs(model)).toEqual(["float32[a, 2]", "float32[b, 2]"]);
  });

  test("simplifies by divisibility", () => expect(outputs(regrouped())).toEqual(["float32[n]"]));

  test("does not count where no output needs the node", () => {
    const model = linked();
    model.outputs = model.outputs.slice(0, 1);
    expect(outputs(model)).toEqual(["float32[broadcast(a, b), 2]"]);
  });

  test("stays inside a branch", () => {
    const model = rawModel({ c: CONDITION, x: ["a", 2], y: ["b", 2] }, (m, c, x, y) => [
      put(m, "sum", "Add", x, y),
      putIf(
        m,
        c,
        [x, y],
        (body, p, q) => put(body, "both", concat(1), p, q),
        (_, p) => p,
      ),
    ]);
    expect(outputs(model)[0]).toBe("float32[broadcast(a, b), 2]");
  });

  test("replaces an opaque op's unknown size", () => {
    const model = rawModel({ x: ["n", 3] }, (m, x) => {
      const odd = put(m, "odd", localOp("Mystery"), x);
      return [put(m, "neg", "Neg", odd), put(m, "both", concat(1), x, odd)];
    });
    expect(outputs(model)[0]).toBe("float32[n, ?]");
  });

  test("is still checked in a run", async () => {
    const [first, second] = [await compile(linked()), await compile(regrouped())];
    expect([...(await first.run({ x: ones(3, 2), y: ones(3, 2) })).y0.data]).toEqual(new Array(6).fill(2));
    await expect(first.run({ x: ones(3, 2), y: ones(1, 2) })).rejects.toThrow("3 meets 1");
    expect([...(await second.run({ x: ones(8) })).y0.data]).toEqual(new Array(8).fill(-1));
    await expect(second.run({ x: ones(7) })).rejects.toThrow("cannot reshape 7");
  });

  test("of a size from data is checked before a kernel relies on it", async () => {
    const model = buildModel({ x: ["m"], y: [1, "n"] }, (g, { x, y }) => {
      const found = g.op("Cast", [g.op("NonZero", [x])], { to: 1 });
      return [g.op("Neg", [found]), g.op("Concat", [found, y], { axis: 0 })];
    });
    expect(outputs(model)).toEqual(["float32[1, n]", "float32[2, n]"]);
    const session = await compile(model);
    expect([...(await session.run({ x: ones(3), y: ones(1, 3) })).y0.data]).toEqual([-0, -1, -2]);
    for (const n of [2, 5]) await expect(session.run({ x: ones(3), y: ones(1, n) })).rejects.toThrow(/3.*[25]/);
  });

  test("does not change what an optimised model declares", () => {
    const model = buildModel({ x: ["a"], y: ["b"] }, (g, { x, y }) => [
      g.op("Add", [x, y]),
      g.op("Reshape", [g.op("Neg", [x]), [3]]),
      g.op("MatMul", [x, y]),
    ]);
    const type = { kind: "tensor", dtype: "float32", shape: [{ value: 3 }] };
    model.outputs = model.outputs.map((port, i) => (i < 2 ? { ...port, type } : port));
    const optimised = optimize(model).model;
    expect(optimised.outputs.slice(0, 2).map((port) => port.type)).toEqual([type, type]);
    expect(inputs(optimised)).toEqual(["float32[a]", "float32[b]"]);
  });
});

test("assumptions keep a dim's value wherever they hold", () => {
  const { dim } = fc.letrec((tie) => ({
    dim: fc.oneof(
      { maxDepth: 2 },
      fc.constantFrom(D.symbol("a"), D.symbol("b"), D.symbol("c"), 1, 2),
      fc.tuple(fc.constantFrom(D.add, D.sub, D.mul, D.min, D.max), tie("dim"), tie("dim")).map(([f, x, y]) => f(x, y)),
      fc.tuple(tie("dim"), fc.integer({ min: 2, max: 3 })).map(([x, k]) => D.floorDiv(x, k)),
    ),
  }));
  const size = fc.nat(4);
  const pairs = fc.array(fc.tuple(dim, dim), { maxLength: 4 });
  const property = fc.property(size, size, size, pairs, dim, (a, b, c, relations, other) => {
    const at = (d) => D.evaluate(d, new Map(Object.entries({ a, b, c })));
    const assumptions = new D.Assumptions();
    for (const [x, y] of relations) {
      if (at(x) < at(y)) assumptions.atMost(D.add(x, 1), y);
      else assumptions.equal(x, D.add(y, at(x) - at(y)));
    }
    for (const d of [other, ...relations.flat(), ...relations.map(([x, y]) => D.max(x, y))]) {
      expect(at(assumptions.simplify(d))).toBe(at(d));
    }
  });
  fc.assert(property, { numRuns: 300 });
});

test("equal halves broadcast to one", () => {
  expect(D.format(D.broadcast(D.parse("n - n//2"), D.parse("(n + 1)//2")))).not.toContain("broadcast");
});

describe("backwards", () => {
  test("an input's type and rank follow from its readers", () => {
    const model = rawModel({ x: undefined, w: [3, 5] }, (m, x, w) => put(m, "y", "Gemm", put(m, "neg", "Neg", x), w));
    expect(outputs(model)).toEqual(["float32[x_0, 5]"]);
    expect(inputs(model)[0]).toBe("float32[x_0, x_1]");
  });

  test("a rank that several would fit stays open", () => {
    const model = rawModel({ x: undefined, w: [3, 5] }, (m, x, w) => put(m, "y", "MatMul", x, w));
    expect(inputs(model.analyse())[0]).toBe("float32[…]");
  });

  test("a branch whose rank later nodes refuse is ruled out, and a run that takes it is refused", async () => {
    const model = rawModel({ x: ["n", 3, "t"], w: [3, 2] }, (m, x, w) => {
      const last = put(m, "last", makeOp("Shape", { start: 2 }, 21), x);
      const constant = (graph, value) =>
        put(graph, `c${value}`, makeOp("Constant", { value: Tensor.from([value], [1], "int64") }, 21));
      const squeeze = (body, p) => put(body, "squeezed", "Squeeze", p, constant(body, 2));
      const either = putIf(m, put(m, "isOne", "Equal", last, constant(m, 1)), [x], squeeze, (_, p) => p);
      return put(m, "y", "Gemm", either, w);
    });
    expect(outputs(model)).toEqual(["float32[n, 2]"]);
    const session = await compile(model);
    expect([...(await session.run({ x: ones(1, 3, 1), w: ones(3, 2) })).y0.data]).toEqual([3, 3]);
    await expect(session.run({ x: ones(1, 3, 2), w: ones(3, 2) })).rejects.toThrow("input A must have 2 axes, not 3");
  });
});
