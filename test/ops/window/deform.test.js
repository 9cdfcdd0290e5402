import { describe, expect, test } from "vitest";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { runOp } from "../../support/graphs.js";
import { seededTensor } from "../../support/tensors.js";

describe("DeformConv", () => {
  test("is Conv where no tap moves", () => {
    const [x, w, bias] = [[2, 4, 4, 5], [6, 2, 2, 3], [6]].map((shape) => seededTensor(shape));
    const parameters = { group: 2, pads: [1, 0, 0, 2], strides: [1, 2] };
    const [y] = runOp("DeformConv", [x, w, Tensor.zeros([2, 12, 4, 3]), bias], parameters);
    assertClose(y, runOp("Conv", [x, w, bias], parameters)[0]);
  });

  const [x, w] = [Tensor.from([2, 4, 10, 20], [1, 2, 2]), Tensor.from([1, 1], [1, 2, 1])];

  test("each offset group has its own moves and mask", () => {
    const [offset, mask] = [
      [0.5, 0.25, 1, -1],
      [1, 1, 2, 3],
    ].map((values) => Tensor.from(values, [1, 2, 2]));
    const [y] = runOp("DeformConv", [x, w, offset, undefined, mask], { offset_group: 2 });
    assertClose(y, Tensor.from([3 + 40, 3 + 30], [1, 1, 2]));
  });

  test("checks the offsets' shape", () => {
    expect(() => runOp("DeformConv", [x, w, x])).toThrow("offset is [1, 2, 2], but must be [1, 1, 2]");
  });
});
