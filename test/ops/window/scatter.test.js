import { describe, expect, test } from "vitest";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { runOp } from "../../support/graphs.js";

describe("Col2Im", () => {
  test.each(["float32", "int64"])("adds %s blocks where they overlap, and drops the padding", (dtype) => {
    const blocks = Tensor.from([1, 2, 3, 10, 20, 30], [1, 2, 3], dtype);
    assertClose(runOp("Col2Im", [blocks, [3], [2]], { pads: [1, 0] })[0], Tensor.from([12, 23, 30], [1, 1, 3], dtype));
  });

  test("counts the blocks", () => {
    expect(() => runOp("Col2Im", [Tensor.zeros([1, 2, 3]), [3], [2]])).toThrow(
      "3 blocks, but the image has room for 2",
    );
  });
});

describe("MaxUnpool", () => {
  const window = { kernel_shape: [2], strides: [2] };
  const x = Tensor.from([1, 5, 7, 2, 4, 3, 0, 6], [1, 2, 4]);
  const pooled = () => runOp("MaxPool", [x], window, { outputs: 2 });

  test("puts the maxima back, and pads to output_shape", () => {
    assertClose(runOp("MaxUnpool", pooled(), window)[0], Tensor.from([0, 5, 7, 0, 4, 0, 0, 6], x.shape));
    const padded = Tensor.from([0, 5, 7, 0, 0, 4, 0, 0, 6, 0], [1, 2, 5]);
    assertClose(runOp("MaxUnpool", [...pooled(), padded.shape], window)[0], padded);
  });

  test("refuses an index outside the image", () => {
    expect(() => runOp("MaxUnpool", pooled(), { kernel_shape: [2] })).toThrow("index 7 is outside");
  });
});
