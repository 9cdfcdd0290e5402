import { describe, expect, test } from "vitest";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { runOp } from "../../support/graphs.js";

/** Pixel (y, x) of image n is 16n + 4y + x, which bilinear sampling follows exactly. */
const images = Tensor.from(range(32), [2, 1, 4, 4]);
const pair = (values) => Tensor.from(values, [1, 1, 1, 2]);

describe("RoiAlign", () => {
  const rois = Tensor.from([1, 1, 3, 2], [1, 4]);
  test.each([
    [{}, 16, [21, 22]],
    [{}, 10, [23.5, 24.5]],
    [{ spatial_scale: 10, sampling_ratio: 2 }, 16, [0, 0]],
    [{ mode: "max" }, 10, [26 / 4, 27 / 4]],
  ])("%j at opset %i", (parameters, opset, values) => {
    assertClose(runOp("RoiAlign", [images, rois, [1]], { output_width: 2, ...parameters }, { opset })[0], pair(values));
  });

  test("refuses an image outside the batch", () => {
    expect(() => runOp("RoiAlign", [images, rois, [2]])).toThrow("image 2, but the batch has 2");
  });
});

test.each([
  [
    [1, 0, 0, 4, 2],
    [21, 22],
  ],
  [
    [0, 6, 0, 8, 1],
    [7, 0],
  ],
])("MaxRoiPool of %j", (roi, values) => {
  const [y] = runOp("MaxRoiPool", [images, Tensor.from(roi, [1, 5])], { pooled_shape: [1, 2], spatial_scale: 0.5 });
  assertClose(y, pair(values));
});
