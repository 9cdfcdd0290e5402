import { describe, expect, test } from "vitest";
import { Fact } from "../../../src/graph/fact.ts";
import { buildModel } from "../../support/graphs.js";
import { counting, describeOutputs, ints, listOf, outputFacts, tensor } from "../literals.js";
import { body, runChecked } from "./bodies.js";

const TRIPS = Fact.tensor("int64", []);

/** A loop over `trips` iterations that carries x. `step` gives the body's outputs. */
function loopOver(step, { limit = (_, { trips }) => trips, condition, state = (_, x) => [x], lastType } = {}) {
  return buildModel({ x: ["n"], trips: TRIPS }, (g, inputs) => {
    const initial = state(g, inputs.x);
    const inner = body(2 + initial.length, step);
    inner.outputs = inner.outputs.with(-1, { ...inner.outputs.at(-1), type: lastType });
    const given = [limit(g, inputs), condition === undefined ? undefined : tensor(condition), ...initial];
    return g.ops("Loop", given, { body: inner }, inner.outputs.length - 1);
  });
}

const run = (model, n, trips) => runChecked(model, [counting(n), ints(trips)]);
const sizeOfX = (g, { x }) => g.op("Size", [x]);
const longer = (g, x) => g.op("Pad", [x, [0, 1]]);

describe("a state of one shape", () => {
  const doubling = (g, [, goesOn, x]) => [g.op("Identity", [goesOn]), g.op("Add", [x, x]), x];

  test("is carried and stacked", () => {
    expect(JSON.stringify(run(loopOver(doubling), 2, 3).map(listOf))).toBe("[[0,8],[[0,1],[0,2],[0,4]]]");
  });

  test.each([
    [{}, "float32[#, n]"],
    [{ limit: sizeOfX }, "float32[n, n]"],
    [{ limit: () => 4, condition: true }, "float32[4, n]"],
    [{ condition: false }, "float32[0, n]"],
  ])("has a trip count where it is certain, case %#", (options, stacked) => {
    const model = loopOver(doubling, options);
    expect(describeOutputs(model)).toEqual(["float32[n]", stacked]);
    run(model, 2, 3);
  });

  test.each([0, -1])("keeps its sizes over %i iterations", (trips) => {
    expect(run(loopOver(doubling), 2, trips).map(String)).toEqual(["float32[2]", "float32[0, 2]"]);
  });
});

test.each([true, undefined])("the body's condition ends a loop whose own is %s", (condition) => {
  const model = loopOver((g, [i, , x]) => [g.op("Less", [i, ints(2)]), x, i], { limit: () => 9, condition });
  expect(describeOutputs(model)[1]).toBe("int64[#]");
  expect(listOf(run(model, 1, 0)[1])).toEqual([0, 1, 2]);
});

test("a constant that changes is forgotten, and one that does not is kept", () => {
  const step = (g, [, goesOn, a, b]) => [goesOn, g.op("Add", [a, b]), b];
  const model = loopOver(step, { state: () => [ints(0), ints(5)] });
  expect(outputFacts(model).map(Fact.valuesOf)).toEqual([undefined, [5]]);
  expect(run(model, 0, 3).map(listOf)).toEqual([15, 5]);
});

test("a size that grows by a fixed amount is solved", () => {
  const model = loopOver((g, [, goesOn, x]) => [goesOn, longer(g, x)], { limit: sizeOfX });
  expect(describeOutputs(model)).toEqual(["float32[2*n]"]);
  expect([0, 3].map((n) => run(model, n, 0)[0].size)).toEqual([0, 6]);
});

test("a change reaches state that lags behind, and no two outputs share its symbol", () => {
  const model = loopOver((g, [, goesOn, a, b]) => [goesOn, longer(g, a), a, b], { state: (_, x) => [x, x, x] });
  const sizes = (trips) => run(model, 1, trips).map(({ size }) => size);
  expect([0, 1, 3].flatMap(sizes)).toEqual([1, 1, 1, 2, 1, 1, 4, 3, 2]);
  expect(describeOutputs(model)).toEqual(["float32[#]", "float32[#]", "float32[#]"]);
});

test("items of different sizes, gathered in a sequence, keep their rank and share no symbol", () => {
  const model = buildModel({ x: ["n"], trips: TRIPS }, (g, { x, trips }) => {
    const step = body(4, (h, [, goesOn, y, list]) => [goesOn, longer(h, y), h.op("SequenceInsert", [list, y])]);
    const [, list] = g.ops("Loop", [trips, undefined, x, g.op("SequenceEmpty", [])], { body: step }, 2);
    return [
      g.op("SequenceAt", [list, 0]),
      g.op("SequenceAt", [list, -1]),
      g.op("ConcatFromSequence", [list], { axis: 0 }),
    ];
  });
  expect(run(model, 1, 3).map(({ size }) => size)).toEqual([1, 3, 6]);
  expect(describeOutputs(model)).toEqual(["float32[#]", "float32[#]", "float32[#]"]);
});

test("a body that contradicts its facts runs zero times, which is an error only where it must run", () => {
  const step = (g, [, goesOn, x]) => [goesOn, g.op("Squeeze", [x, [0, 1]]), g.op("Size", [x])];
  const model = loopOver(step, { lastType: { kind: "tensor", dtype: "int64", shape: [] } });
  expect(describeOutputs(model)).toEqual(["float32[n]", "int64[0]"]);
  expect(run(model, 2, 0).map(String)).toEqual(["float32[2]", "int64[0]"]);
  expect(() => loopOver(step, { limit: () => 1 })).toThrow("axis 1 is out of range");
});

test("an output that is stacked must keep its shape", () => {
  const model = loopOver((g, [, goesOn, x]) => [goesOn, longer(g, x), x]);
  expect(() => run(model, 1, 2)).toThrow("float32[1] meets float32[2]");
});
