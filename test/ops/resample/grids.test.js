import { describe, expect, test } from "vitest";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { runOp } from "../../support/graphs.js";
import { seededTensor, withStrides } from "../../support/tensors.js";

describe("GridSample", () => {
  test.each([
    [{}, [0, 20, 25, 20]],
    [{ padding_mode: "border" }, [10, 20, 25, 40]],
    [{ padding_mode: "reflection" }, [25, 20, 25, 40]],
    [{ align_corners: 1, padding_mode: "reflection" }, [25, 21.25, 25, 40]],
    [{ mode: "nearest" }, [0, 20, 30, 0]],
  ])("%j", (parameters, values) => {
    const [x, grid] = [Tensor.from([10, 20, 30, 40], [1, 1, 4]), Tensor.from([-2, -0.25, 0, 1], [1, 4, 1])];
    assertClose(runOp("GridSample", [x, grid], parameters)[0], Tensor.from(values, [1, 1, 4]));
  });

  test("cubic overshoots", () => {
    const [y] = runOp("GridSample", [Tensor.from([0, 1, 1, 0], [1, 1, 4]), Tensor.zeros([1, 1, 1])], { mode: "cubic" });
    expect(y.get()).toBe(1.1875);
  });

  test("checks the points", () => {
    expect(() => runOp("GridSample", [Tensor.zeros([1, 1, 2]), Tensor.zeros([1, 1, 2])])).toThrow("2 coordinates");
  });
});

describe("AffineGrid", () => {
  test("maps (x, y, 1)", () => {
    const [grid] = runOp("AffineGrid", [Tensor.from([2, 0, 1, 1, 5, 0], [1, 2, 3]), [1, 1, 1, 2]]);
    assertClose(grid, Tensor.from([0, -0.5, 2, 0.5], [1, 1, 2, 2]));
  });

  test.each([
    ["linear", 0],
    ["nearest", 1],
    ["cubic", 1],
  ])("the identity samples a volume as it is: %s, align_corners %i", (mode, align_corners) => {
    const x = withStrides(seededTensor([1, 2, 2, 3, 4]), [4, 2, 0, 1, 3]);
    const identity = Tensor.from([1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0], [1, 3, 4]);
    const [grid] = runOp("AffineGrid", [identity, x.shape], { align_corners });
    assertClose(runOp("GridSample", [x, grid], { mode, align_corners })[0], x);
  });
});
