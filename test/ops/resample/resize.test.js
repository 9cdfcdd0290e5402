import { describe, expect, test } from "vitest";
import { Fact } from "../../../src/graph/fact.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { buildModel, runOp } from "../../support/graphs.js";
import { withStrides } from "../../support/tensors.js";

const ramp = Tensor.from([0, 10, 20, 30]);
const by = (...scales) => [undefined, Tensor.from(scales)];
const to = (...sizes) => [undefined, undefined, sizes];
const linear = (transform) => ({ mode: "linear", coordinate_transformation_mode: transform });

describe("Resize", () => {
  test.each([
    [{}, by(0.5), [0, 20]],
    [{ nearest_mode: "round_prefer_ceil" }, by(0.5), [10, 30]],
    [{ nearest_mode: "ceil", coordinate_transformation_mode: "asymmetric" }, to(6), [0, 10, 20, 20, 30, 30]],
    [linear("half_pixel"), by(2), [0, 2.5, 7.5, 12.5, 17.5, 22.5, 27.5, 30]],
    [linear("half_pixel"), to(1), [15]],
    [linear("pytorch_half_pixel"), to(1), [0]],
    [linear("half_pixel_symmetric"), by(0.625), [7, 23]],
    [linear("align_corners"), to(3), [0, 15, 30]],
    [linear("asymmetric"), by(1.25), [0, 8, 16, 24, 30]],
    [{ mode: "linear", antialias: 1 }, to(2), [6.25, 23.75]],
    [{ mode: "linear", antialias: 1, exclude_outside: 1 }, to(2), [50 / 7, 160 / 7]],
    [{ mode: "cubic", cubic_coeff_a: -0.5 }, to(2), [4.375, 25.625]],
    [
      { ...linear("tf_crop_and_resize"), extrapolation_value: -1 },
      [Tensor.from([0.5, 1.5]), undefined, [3]],
      [15, 30, -1],
    ],
  ])("%j %#", (parameters, target, values) => {
    assertClose(runOp("Resize", [ramp, ...target], parameters)[0], Tensor.from(values));
  });

  test.each([
    ["Upsample", 7, [], { scales: [1.5] }, [0, 0, 10, 20, 20, 30]],
    ["Upsample", 9, [Tensor.from([1.25])], { mode: "linear" }, [0, 8, 16, 24, 30]],
    ["Resize", 10, [Tensor.from([0.75])], {}, [0, 20, 30]],
    ["Resize", 11, [Tensor.from([]), Tensor.from([]), [2]], {}, [0, 20]],
    ["Resize", 18, by(0.625), linear("align_corners"), [0, 30]],
    ["Resize", 19, by(0.625), linear("align_corners"), [0, 20]],
  ])("%s at opset %i", (type, opset, target, parameters, values) => {
    assertClose(runOp(type, [ramp, ...target], parameters, { opset })[0], Tensor.from(values));
  });

  test("nearest keeps int64 exact, along the listed axes", () => {
    const big = 2n ** 60n + 1n;
    const x = withStrides(Tensor.from([big, 2n, 3n, 4n], [2, 2]), [1, 0]);
    assertClose(runOp("Resize", [x, ...to(4, 1)], { axes: [-1, 0] })[0], Tensor.from([big, big, 2n, 2n], [1, 4]));
  });

  test("interpolated integers round and saturate", () => {
    const [y] = runOp("Resize", [Tensor.from([0, 255], [2], "uint8"), ...by(2)], { mode: "cubic" });
    expect([...y.data]).toEqual([0, 58, 197, 255]);
  });

  test.each([
    [{ keep_aspect_ratio_policy: "not_larger" }, to(5, 5), [3, 5]],
    [{ keep_aspect_ratio_policy: "not_smaller" }, to(5, 5), [5, 10]],
    [{}, by(0.1, 0.7), [0, 7]],
  ])("the shape under %j", (parameters, target, shape) => {
    expect(runOp("Resize", [Tensor.zeros([5, 10]), ...target], parameters)[0].shape).toEqual(shape);
  });

  test("a symbolic size is known only where the scale multiplies it exactly", () => {
    const model = buildModel({ x: ["a", "b", "c"] }, (g, { x }) => g.op("Resize", [x, ...by(2, 0.5, 0.7)]));
    expect(Fact.format(model.fact(model.outputs[0].outlet)).replaceAll(" ", "")).toBe("float32[2*a,b//2,?]");
  });

  test.each([
    [[], "exactly one of scales and sizes"],
    [by(0), "must be above 0"],
    [by(1, 2), "scales covers 2 axes, but 1 are resized"],
  ])("refuses a wrong target %#", (target, message) => {
    expect(() => runOp("Resize", [ramp, ...target])).toThrow(message);
  });
});
