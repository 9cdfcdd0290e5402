import { describe, expect, test } from "vitest";
import { skipExpand } from "../../passes/layout/broadcasts.ts";
import { mergeReshapes, skipReshape } from "../../passes/layout/reshapes.ts";
import { mergeTransposes } from "../../passes/layout/transposes.ts";
import { Fact } from "../../src/graph/fact.ts";
import { buildModel } from "../support/graphs.js";
import { opCounts, rewritten } from "../support/rules.js";

describe("merging Reshapes", () => {
  const merged = (shape, first, second, sizes, options) => {
    const build = (g, { x }) => g.op("Reshape", [g.op("Identity", [g.op("Reshape", [x, first])]), second]);
    const model = rewritten(buildModel({ x: shape }, build, options), [mergeReshapes], sizes);
    const reshapes = model.nodes.filter(({ op }) => op.type === "Reshape");
    return reshapes.map((node) => Fact.valuesOf(model.fact(node.input(1))));
  };

  test.each([
    ["a 0 that copies the same size stays", ["n", 6], [0, 2, 3], [0, 3, 2], [0, 3, 2]],
    ["a 0 that copies a number becomes it", ["n", 6], [-1, 2, 3], [-1, 0, 3, 1], [0, 2, 3, 1]],
    ["a 0 that copies another size becomes -1", ["n", 6], [-1, 3], [0, 1, 3], [-1, 1, 3]],
  ])("%s", (_, shape, first, second, target) => {
    expect(merged(shape, first, second, [{ n: 0 }, { n: 1 }, { n: 4 }])).toEqual([target]);
  });

  test("no -1 is written beside a size that may be 0", () => {
    const build = (g, { x }) => g.op("Reshape", [g.op("Unsqueeze", [x], { axes: [1] }), [0, 0, 0, 2, 1]]);
    const model = rewritten(buildModel({ x: ["n", "m", 2] }, build), [mergeReshapes], [{ n: 0, m: 3 }]);
    expect(opCounts(model)).toEqual({ Unsqueeze: 1, Reshape: 1 });
  });

  test.each([
    [13, 2],
    [14, 1],
  ])("empty axes that move need allowzero: opset %i leaves %i nodes", (opset, count) => {
    const build = (g, { x }) => g.op("Reshape", [g.op("Unsqueeze", [x], { axes: [0] }), [0, 0, 0, 0, 1]]);
    const model = rewritten(buildModel({ x: [0, 2, 0] }, build, { opset }), [mergeReshapes]);
    expect(Object.keys(opCounts(model))).toHaveLength(count);
  });
});

test("a Reshape is skipped only if each symbol stays in its place", () => {
  const to =
    (indices) =>
    (g, { x }) =>
      g.op("Reshape", [x, g.op("Gather", [g.op("Shape", [x]), indices])]);
  const after = (indices) => rewritten(buildModel({ x: ["n", "m"] }, to(indices)), [skipReshape], [{ n: 2, m: 3 }]);
  expect([opCounts(after([0, 1])).Reshape, opCounts(after([1, 0])).Reshape]).toEqual([undefined, 1]);
});

test("an Expand stays where a symbol may be 1", () => {
  const source = buildModel({ x: ["n"], y: ["m"] }, (g, { x, y }) => g.op("Expand", [x, g.op("Shape", [y])]));
  expect(opCounts(rewritten(source, [skipExpand], [{ n: 1, m: 3 }])).Expand).toBe(1);
});

test("Transposes compose in the right order", () => {
  const build = (g, { x }) => g.op("Transpose", [g.op("Transpose", [x], { perm: [1, 0, 2] })], { perm: [0, 2, 1] });
  const model = rewritten(buildModel({ x: ["n", "n", "n"] }, build), [mergeTransposes], [{ n: 3 }]);
  expect(opCounts(model)).toEqual({ Transpose: 1 });
});
