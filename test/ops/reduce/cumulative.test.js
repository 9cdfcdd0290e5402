import { describe, expect, test } from "vitest";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { runOp } from "../../support/graphs.js";
import { withStrides } from "../../support/tensors.js";

describe.each(["float32", "int32", "int64"])("running totals of %s", (dtype) => {
  const x = withStrides(Tensor.from([1, 2, 3, 4, 5, 6], [2, 3], dtype), [1, 0]);
  test.each([
    ["CumSum", 0, {}, [1, 2, 3, 5, 7, 9]],
    ["CumSum", -1, { exclusive: 1 }, [0, 1, 3, 0, 4, 9]],
    ["CumSum", 1, { reverse: 1 }, [6, 5, 3, 15, 11, 6]],
    ["CumProd", 1, {}, [1, 2, 6, 4, 20, 120]],
    ["CumProd", 0, { exclusive: 1, reverse: 1 }, [4, 5, 6, 1, 1, 1]],
  ])("%s along %i %j", (type, axis, parameters, expected) => {
    const [y] = runOp(type, [x, Tensor.scalar(axis, "int32")], parameters, { opset: 26 });
    assertClose(y, Tensor.from(expected, [2, 3], dtype));
  });

  test("an empty axis, and one that is not there", () => {
    expect(runOp("CumSum", [Tensor.zeros([2, 0], dtype), 1])[0].shape).toEqual([2, 0]);
    expect(() => runOp("CumSum", [x, 2])).toThrow("out of range");
  });
});
