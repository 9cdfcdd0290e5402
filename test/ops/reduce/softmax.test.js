import { expect, test } from "vitest";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { runOp } from "../../support/graphs.js";
import { withStrides } from "../../support/tensors.js";

const x = withStrides(
  Tensor.from(
    [1, 3, 3, 1].map((v) => 1000 + Math.log(v)),
    [1, 2, 2],
    "float64",
  ),
  [2, 0, 1],
);

test.each([
  [13, {}, [1 / 4, 3 / 4, 3 / 4, 1 / 4], [0, 1, 1, 0]],
  [13, { axis: 0 }, [1, 1, 1, 1], [1, 1, 1, 1]],
  [13, { axis: -2 }, [1 / 4, 3 / 4, 3 / 4, 1 / 4], [0, 1, 1, 0]],
  [11, {}, [1 / 8, 3 / 8, 3 / 8, 1 / 8], [0, 1, 0, 0]],
  [9, { axis: 3 }, [1, 1, 1, 1], [1, 1, 1, 1]],
])("opset %i %j", (opset, parameters, soft, hard) => {
  for (const [type, expected] of Object.entries({ Softmax: soft, LogSoftmax: soft.map(Math.log), Hardmax: hard })) {
    assertClose(runOp(type, [x], parameters, { opset })[0], Tensor.from(expected, x.shape, "float64"));
  }
});

test("masked entries, empty rows and a missing axis", () => {
  assertClose(runOp("Softmax", [Tensor.from([-Infinity, 5])])[0], Tensor.from([0, 1]));
  assertClose(runOp("LogSoftmax", [Tensor.from([-1000, 1000])])[0], Tensor.from([-2000, 0]));
  expect(runOp("Softmax", [Tensor.zeros([2, 0])])[0].shape).toEqual([2, 0]);
  expect(() => runOp("Softmax", [x], { axis: 3 })).toThrow("out of range");
});
