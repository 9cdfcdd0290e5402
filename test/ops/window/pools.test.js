import { describe, expect, test } from "vitest";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { runOp } from "../../support/graphs.js";
import { withStrides } from "../../support/tensors.js";

const row = (...values) => Tensor.from(values, [1, 1, values.length]);

describe("pools over windows", () => {
  const x = row(3, -4, 6, 1, 2);
  test.each([
    ["MaxPool", { strides: [2] }, 7, row(3, 6)],
    ["MaxPool", { strides: [2], ceil_mode: 1 }, 10, row(3, 6, 2)],
    ["MaxPool", { dilations: [2], pads: [1, 0] }, 12, row(-4, 6, 1, 6)],
    ["MaxPool", { strides: [2], auto_pad: "SAME_LOWER" }, 12, row(3, 6, 2)],
    ["AveragePool", { strides: [2], pads: [1, 0] }, 7, row(3, 1, 1.5)],
    ["AveragePool", { strides: [2], pads: [1, 0], count_include_pad: 1 }, 7, row(1.5, 1, 1.5)],
    ["AveragePool", { strides: [2], ceil_mode: 1, count_include_pad: 1 }, 19, row(-0.5, 3.5, 2)],
    ["AveragePool", { strides: [2], pads: [1, 1], ceil_mode: 1 }, 19, row(3, 1, 1.5)],
    ["LpPool", { strides: [4], ceil_mode: 1 }, 18, row(5, 2)],
    ["LpPool", { p: 1 }, 11, row(7, 10, 7, 3)],
  ])("%s %j at opset %i", (type, parameters, opset, y) => {
    assertClose(runOp(type, [x], { kernel_shape: [2], ...parameters }, { opset })[0], y);
  });

  test.each([
    [0, [1n, 9n]],
    [1, [2n, 7n]],
  ])("MaxPool's indices span the planes, with storage_order %i", (storage_order, indices) => {
    const planes = withStrides(Tensor.from([0, 9, 9, 0, 0, 0, 0, 0, 0, 7, 0, 0], [1, 2, 2, 3], "int8"), [3, 1, 0, 2]);
    const [y, at] = runOp("MaxPool", [planes], { kernel_shape: [2, 3], storage_order }, { outputs: 2 });
    expect([[...y.data], [...at.data]]).toEqual([[9, 7], indices]);
  });

  test("MaxPool keeps NaN", () => {
    assertClose(runOp("MaxPool", [row(1, Number.NaN, 2, 3)], { kernel_shape: [2] })[0], row(Number.NaN, Number.NaN, 3));
  });
});

test.each([
  ["GlobalMaxPool", {}, [3, 0]],
  ["GlobalAveragePool", {}, [-0.5, -1]],
  ["GlobalLpPool", {}, [5, 2]],
  ["GlobalLpPool", { p: 3 }, [Math.cbrt(91), 2]],
])("%s %j", (type, parameters, values) => {
  assertClose(
    runOp(type, [Tensor.from([3, -4, 0, -2], [1, 2, 2, 1])], parameters)[0],
    Tensor.from(values, [1, 2, 1, 1]),
  );
});
