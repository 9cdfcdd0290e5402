import { describe, expect, test } from "vitest";
import { Fact } from "../../../src/graph/fact.ts";
import { buildModel, runOp } from "../../support/graphs.js";
import { seededTensor, withStrides } from "../../support/tensors.js";

describe("ops that keep the elements in order", () => {
  const x = withStrides(seededTensor([2, 1, 6]), [2, 0, 1]);
  test.each([
    ["Reshape", { shape: [0, -1, 2] }, 21, [2, 3, 2]],
    ["Reshape", { shape: [-1] }, 7, [12]],
    ["Squeeze", { axes: [-2] }, 11, [2, 6]],
    ["Squeeze", {}, 13, [2, 6]],
    ["Unsqueeze", { axes: [4, 0] }, 13, [1, 2, 1, 6, 1]],
    ["Flatten", { axis: -1 }, 13, [2, 6]],
    ["Flatten", { axis: 3 }, 9, [12, 1]],
  ])("%s %j at opset %i", (type, parameters, opset, shape) => {
    const [y] = runOp(type, [x], parameters, { opset });
    expect([y.shape, y.data]).toEqual([shape, x.data]);
  });

  test("a literal 0 needs allowzero", () => {
    const empty = seededTensor([3, 0]);
    expect(runOp("Reshape", [empty, [0, 7]], { allowzero: 1 })[0].shape).toEqual([0, 7]);
    expect(() => runOp("Reshape", [empty, [0, 7]])).toThrow("cannot reshape 0 elements to [0, 7]");
  });

  test("-1 is solved symbolically, and Squeeze without axes leaves a dynamic rank open", () => {
    const model = buildModel({ x: ["n", 6] }, (g, { x }) => [g.op("Reshape", [x, [-1, 2]]), g.op("Squeeze", [x])]);
    expect(model.outputs.map(({ outlet }) => Fact.format(model.fact(outlet)))).toEqual([
      "float32[3*n, 2]",
      "float32[…]",
    ]);
  });
});
