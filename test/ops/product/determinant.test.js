import { describe, expect, test } from "vitest";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { runOp } from "../../support/graphs.js";

describe("Det", () => {
  test.each([
    [[0, 2, 1, 1, 0, 0, 3, 1, 4], [3, 3], Tensor.scalar(-7)],
    [[1, 2, 3, 4, 1, 2, 2, 4], [2, 2, 2], Tensor.from([-2, 0])],
    [[], [0, 0], Tensor.scalar(1)],
  ])("%j", (values, shape, y) => assertClose(runOp("Det", [Tensor.from(values, shape)])[0], y));

  test("needs square matrices", () => {
    expect(() => runOp("Det", [Tensor.zeros([2, 3])])).toThrow("not 2 by 3");
  });
});
