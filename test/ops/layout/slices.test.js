import fc from "fast-check";
import { describe, expect, test } from "vitest";
import * as D from "../../../src/dims/index.ts";
import { Fact } from "../../../src/graph/fact.ts";
import { buildModel, runOp } from "../../support/graphs.js";
import { counting, inferred, ints, listOf, outputFacts, sizeOfAxis } from "../literals.js";

const [MAX, MIN] = [2n ** 63n - 1n, -(2n ** 63n)];

/** The indices that the specification selects, but that the greatest integer ends a walk in either direction. */
function walk(size, ...bounds) {
  const [start, end, step] = bounds.map(Number);
  const clamp = (at, low) => Math.min(Math.max(at < 0 ? at + size : at, low), step > 0 ? size : size - 1);
  const isOpen = step < 0 && [MAX, 2 ** 31 - 1].includes(bounds[1]);
  const [kept, stop] = [[], isOpen ? -1 : clamp(end, step > 0 ? 0 : -1)];
  for (let at = clamp(start, 0); step > 0 ? at < stop : at > stop; at += step) kept.push(at);
  return kept;
}

describe("Slice", () => {
  const far = fc.constantFrom(MAX, MIN, 2 ** 31 - 1, -(2 ** 31));
  const position = fc.oneof({ arbitrary: fc.integer({ min: -8, max: 8 }), weight: 3 }, far);
  const steps = fc.constantFrom(1, 1, 2, 3, -1, -2, MAX, MIN);

  test("selects what the specification does, with true facts", () => {
    const property = fc.property(fc.nat(6), position, position, steps, (size, start, end, step) => {
      const [y] = runOp("Slice", [counting(size), [start], [end], [0], [step]]);
      expect(listOf(y)).toEqual(walk(size, start, end, step));
    });
    fc.assert(property, { numRuns: 400 });
  });

  test.each([1, 2, -1, -3])("bounds of unknown sign give a true size, at step %i", (step) => {
    const model = buildModel({ x: ["n"], y: ["a", "b"] }, (g, { x, y }) => {
      const bound = (axis) => g.op("Sub", [sizeOfAxis(g, y, axis), 7]);
      return g.op("Slice", [x, bound(0), bound(1), [0], [step]]);
    });
    const [size] = outputFacts(model)[0].shape;
    const property = fc.property(fc.nat(5), fc.nat(14), fc.nat(14), (n, a, b) => {
      expect(D.evaluate(size, new Map(Object.entries({ n, a, b })))).toBe(walk(n, a - 7, b - 7, step).length);
    });
    fc.assert(property, { numRuns: 500 });
  });

  test.each([
    [0, MAX, 1, "n"],
    [-1, MIN, -1, "n"],
    [-1, MAX, -1, "n"],
    [0, 512, 1, "min(n, 512)"],
    [-512, MAX, 1, "min(n, 512)"],
    [1, MAX, 1, "max(n - 1, 0)"],
    [0, -1, 1, "max(n - 1, 0)"],
    [0, MAX, 2, "(n + 1)//2"],
  ])("[%s:%s:%s] has the size %s", (start, end, step, size) => {
    const model = buildModel({ x: ["n"] }, (g, { x }) => g.op("Slice", [x, [start], [end], [0], [step]]));
    expect(D.format(outputFacts(model)[0].shape[0])).toBe(D.format(D.parse(size)));
  });

  test("takes attributes before opset 10, and negative axes", () => {
    expect(listOf(runOp("Slice", [counting(2, 3)], { starts: [1, 1], ends: [9, -1] }, { opset: 9 })[0])).toEqual([[4]]);
    expect(listOf(runOp("Slice", [counting(2, 3), ints([2]), ints([3]), ints([-1])])[0])).toEqual([[2], [5]]);
  });

  test("bounds from data keep the rank and the other axes", () => {
    const inputs = { x: ["n", 4], at: Fact.tensor("int64", [1]) };
    const build = (g, { x, at }) => [g.op("Slice", [x, at, [9], [1]]), g.op("Slice", [x, [0], [1], at])];
    expect(inferred(inputs, build)).toEqual(["float32[n, #]", "float32[#, #]"]);
  });

  test.each([
    [[[0], [1], [0], [0]], "the step along axis 0 is 0"],
    [[[0], [1, 2]], "differ in length"],
  ])("refuses %j", (bounds, message) => {
    expect(() => runOp("Slice", [counting(3), ...bounds])).toThrow(message);
  });
});

describe("Split", () => {
  test.each([
    [4, { split: [1, 0, 3] }, 11, [[0], [], [1, 2, 3]]],
    [3, { split: [2, 1], axis: -1 }, 13, [[0, 1], [2]]],
    [2, {}, 13, [[0], [1]]],
    [5, { num_outputs: 3 }, 18, [[0, 1], [2, 3], [4]]],
  ])("%i entries by %j at opset %i", (size, parameters, opset, parts) => {
    expect(runOp("Split", [counting(size)], parameters, { opset, outputs: parts.length }).map(listOf)).toEqual(parts);
  });

  test.each([
    [{}, 13, "does not split into 2 equal parts"],
    [{ split: [2, 2] }, 13, "add up to 4, but the axis has size 5"],
    [{ split: [6, -1] }, 13, "size -1"],
    [{ split: [5] }, 13, "1 sizes, for 2 outputs"],
    [{ num_outputs: 3 }, 18, "num_outputs is 3"],
    [{}, 18, "does not split into"],
  ])("refuses %j at opset %i", (parameters, opset, message) => {
    expect(() => runOp("Split", [counting(5)], parameters, { opset, outputs: 2 })).toThrow(message);
  });
});
