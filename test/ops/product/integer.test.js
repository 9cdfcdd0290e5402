import { describe, expect, test } from "vitest";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { runOp } from "../../support/graphs.js";

const [u8, i8, i32] = ["uint8", "int8", "int32"].map((dtype) => (values, shape) => Tensor.from(values, shape, dtype));
const one = Tensor.scalar(1);

describe("integer matrix products", () => {
  const [a, b] = [u8([0, 255, 3, 4], [2, 2]), i8([1, -128, 2, 127], [2, 2])];

  test.each([
    [undefined, undefined, [510, 32385, 11, 124]],
    [u8([3], []), undefined, [501, 32388, 2, 127]],
    [u8([0, 3]), i8([1, -128]), [255, 65025, 1, 255]],
  ])("MatMulInteger with zero points %s and %s", (aZero, bZero, sums) => {
    assertClose(runOp("MatMulInteger", [a, b, aZero, bZero])[0], i32(sums, [2, 2]));
  });

  test("a zero point may not vary along the sum", () => {
    expect(() => runOp("MatMulInteger", [a, b, u8([0, 1], [1, 2])])).toThrow("does not broadcast");
  });

  test("QLinearMatMul rounds to even before it shifts, and saturates", () => {
    const rest = [b, Tensor.from([1, 2]), i8([0, 0]), Tensor.scalar(2), i8([-1], [])];
    assertClose(runOp("QLinearMatMul", [a, one, u8([0], []), ...rest])[0], i8([127, 127, 5, 123], [2, 2]));
    assertClose(runOp("QLinearMatMul", [u8([1, 2]), one, u8([0], []), ...rest])[0], i8([1, 125]));
  });
});

describe("integer convolutions", () => {
  const [x, xZero] = [u8([11, 13], [1, 1, 2]), u8([10], [])];
  const [w, wZero] = [i8([1, 2, 5, 3], [2, 1, 2]), i8([0, 4])];

  test("ConvInteger pads with the zero point", () => {
    assertClose(runOp("ConvInteger", [x, w, xZero, wZero], { pads: [1, 0] })[0], i32([2, 7, -1, -2], [1, 2, 2]));
  });

  test("QLinearConv has a scale and a bias for each filter", () => {
    const inputs = [x, one, xZero, w, Tensor.from([1, 8]), wZero, Tensor.scalar(2), u8([5], []), i32([2, 0])];
    assertClose(runOp("QLinearConv", inputs, { pads: [1, 0] })[0], u8([7, 9, 1, 0], [1, 2, 2]));
  });
});
