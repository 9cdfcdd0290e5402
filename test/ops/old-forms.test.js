import { expect, test } from "vitest";
import { compile, optimize } from "../../src/index.ts";
import { buildModel, runOp } from "../support/graphs.js";
import { counting, listOf, runAsText, tensor } from "./literals.js";

const [square, pair] = [counting(2, 2), tensor([10, 20])];
const negative = tensor([
  [
    [-1, -2],
    [-3, 4],
  ],
]);

test.each([
  ["Add", 6, [square, pair], { broadcast: 1, axis: 0 }, "[[10,11],[22,23]]"],
  ["Add", 6, [square, pair], { broadcast: 1, axis: 1 }, "[[10,21],[12,23]]"],
  ["Add", 6, [square, pair], { broadcast: 1 }, "[[10,21],[12,23]]"],
  ["Mul", 1, [square, tensor([[2]])], { broadcast: 1, axis: 0 }, "[[0,2],[4,6]]"],
  ["Less", 1, [square, tensor([1, 3])], { broadcast: 1, axis: 0 }, "[[1,0],[1,0]]"],
  ["PRelu", 6, [negative, pair], {}, "[[[-10,-20],[-60,4]]]"],
  ["PRelu", 6, [negative, tensor([2])], {}, "[[[-2,-4],[-6,4]]]"],
  ["Cast", 5, [tensor([1.5, -2.5])], { to: "INT32" }, "[1,-2]"],
  ["Tile", 5, [square, 2, 1], {}, "[[0,1,0,1],[2,3,2,3]]"],
])("%s of opset %i: %#", (type, opset, inputs, attributes, expected) => {
  expect(runAsText(type, inputs, attributes, { opset })).toBe(expected);
});

test("Cast names its type as the standard's enum does", () => {
  expect(runOp("Cast", [pair], { to: "DOUBLE" }, { opset: 1 })[0].dtype).toBe("float64");
  expect(() => runOp("Cast", [pair], { to: "REAL" }, { opset: 1 })).toThrow("no element type");
});

test("an operand must fit from its axis on", () => {
  expect(() => runOp("Add", [square, square], { broadcast: 1, axis: 1 }, { opset: 6 })).toThrow("does not fit");
});

test("neither rules nor kernels take an old form for today's", async () => {
  const build = (g, { x }) => {
    const byRow = g.op("Add", [g.op("Transpose", [x]), pair], { broadcast: 1, axis: 0 });
    return g.op("Add", [g.op("Transpose", [byRow]), tensor([100, 200])], { broadcast: 1, axis: 0 });
  };
  const session = await compile(optimize(buildModel({ x: [2, 2] }, build, { opset: 6 })).model);
  const { y0 } = await session.run({ x: square });
  expect(listOf(y0).flat()).toEqual([110, 121, 212, 223]);
});
