import { describe, expect, test } from "vitest";
import { Fact } from "../../../src/graph/fact.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { buildModel, runOp } from "../../support/graphs.js";
import { withStrides } from "../../support/tensors.js";

const x = withStrides(Tensor.from([3, -4, 0, 1, 2, 2], [2, 3]), [1, 0]);
const { exp, log, sqrt } = Math;

describe.each([
  ["ReduceSum", [-1, 5], 0],
  ["ReduceProd", [-0, 4], 1],
  ["ReduceMax", [3, 2], -Infinity],
  ["ReduceMin", [-4, 1], Infinity],
  ["ReduceMean", [-1 / 3, 5 / 3], 0],
  ["ReduceL1", [7, 5], 0],
  ["ReduceL2", [5, 3], 0],
  ["ReduceSumSquare", [25, 9], 0],
  ["ReduceLogSum", [NaN, log(5)], -Infinity],
  ["ReduceLogSumExp", [log(exp(3) + exp(-4) + 1), log(exp(1) + 2 * exp(2))], -Infinity],
])("%s", (type, rows, ofNothing) => {
  test.each([11, 18])("at opset %i", (opset) => {
    assertClose(runOp(type, [x], { axes: [-1] }, { opset })[0], Tensor.from(rows, [2, 1]));
    assertClose(runOp(type, [x.transpose([1, 0])], { axes: [0], keepdims: 0 }, { opset })[0], Tensor.from(rows));
  });

  test("over axes that are fed, over all axes, and over nothing", () => {
    assertClose(runOp(type, [x, Tensor.from([1n])], { keepdims: 0 })[0], Tensor.from(rows));
    assertClose(runOp(type, [x.slice(0, 1, 1)], { keepdims: 0 })[0], Tensor.scalar(rows[1]));
    assertClose(runOp(type, [Tensor.zeros([1, 0])], { axes: [1] })[0], Tensor.from([ofNothing], [1, 1]));
  });
});

test.each([
  ["ReduceSum", "int64", [2n ** 60n, 1n], 2n ** 60n + 1n],
  ["ReduceProd", "int32", [2 ** 31 - 1, 2 ** 31 - 1], 1],
  ["ReduceMean", "int32", [-3, -4], -3],
  ["ReduceMax", "int8", [], -128],
  ["ReduceMin", "bool", [], 1],
  ["ReduceMax", "bool", [0, 1], 1],
  ["ReduceMax", "float32", [NaN, 1], NaN],
  ["ReduceL2", "int32", [60000, 80000], 100000],
  ["ReduceL2", "float16", [300, 400], 500],
  ["ReduceLogSumExp", "float32", [1000, -Infinity], 1000],
  ["ReduceLogSumExp", "float32", [-Infinity, -Infinity], -Infinity],
  ["ReduceLogSumExp", "float32", [Infinity, 1], Infinity],
])("%s on %s, case %#", (type, dtype, values, expected) => {
  expect(runOp(type, [Tensor.from(values, undefined, dtype)])[0].get()).toBe(expected);
});

test("noop_with_empty_axes skips only the reduction", () => {
  assertClose(runOp("ReduceSum", [x], { noop_with_empty_axes: 1 })[0], x);
  assertClose(
    runOp("ReduceL2", [x, []], { noop_with_empty_axes: 1 })[0],
    Tensor.from(
      x.data.map((v) => sqrt(v * v)),
      [2, 3],
    ),
  );
});

test("the product of a shape is followed as a dim", () => {
  const model = buildModel({ x: ["n", 6] }, (g, { x }) =>
    g.op("Reshape", [x, g.op("ReduceProd", [g.op("Shape", [x])])]),
  );
  expect(Fact.format(model.fact(model.outputs[0].outlet))).toBe("float32[6*n]");
});

test.each([
  ["ArgMax", {}, [1, 3], [0, 1, 1]],
  ["ArgMax", { axis: -1, keepdims: 0 }, [2], [0, 1]],
  ["ArgMax", { axis: 1, select_last_index: 1 }, [2, 1], [0, 2]],
  ["ArgMin", { axis: 1 }, [2, 1], [1, 0]],
])("%s %j", (type, parameters, shape, expected) => {
  assertClose(runOp(type, [x], parameters)[0], Tensor.from(expected, shape, "int64"));
});

test("ArgMin finds NaN, and refuses an empty axis", () => {
  expect(runOp("ArgMin", [Tensor.from([1, NaN, 0])])[0].get()).toBe(1n);
  expect(() => runOp("ArgMin", [Tensor.zeros([0, 2])])).toThrow("axis 0 is empty");
  expect(() => runOp("ReduceSum", [x], { axes: [2] })).toThrow("out of range");
});
