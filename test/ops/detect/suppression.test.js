import { describe, expect, test } from "vitest";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { runOp } from "../../support/graphs.js";

describe("NonMaxSuppression", () => {
  // The first two overlap by a half. The second is written with its corners swapped.
  const corners = Tensor.from([0, 0, 1, 2, 1, 1, 0, 0, 5, 5, 6, 6], [1, 3, 4]);
  const scores = Tensor.from([0.5, 0.75, 0.25, 1, 1, 1], [1, 2, 3]);
  const picked = (...pairs) =>
    Tensor.from(
      pairs.flatMap((pair) => [0, Math.floor(pair / 10), pair % 10]),
      [pairs.length, 3],
      "int64",
    );

  test.each([
    [[], []],
    [
      [9, 0.4],
      [1, 2, 10, 12],
    ],
    [
      [9, 0.5],
      [1, 0, 2, 10, 11, 12],
    ],
    [
      [1, 0.5],
      [1, 10],
    ],
    [
      [9, 0.5, 0.5],
      [1, 10, 11, 12],
    ],
  ])("with limit and thresholds %j", (settings, classAndBox) => {
    assertClose(runOp("NonMaxSuppression", [corners, scores, ...settings])[0], picked(...classAndBox));
  });

  test("takes centres and sizes", () => {
    const boxes = Tensor.from([1, 0.5, 2, 1, 0.5, 0.5, 1, 1, 5, 5, 1, 1], [1, 3, 4]);
    assertClose(runOp("NonMaxSuppression", [boxes, scores, 9, 0.4], { center_point_box: 1 })[0], picked(1, 2, 10, 12));
  });

  test("needs a score for each box", () => {
    expect(() => runOp("NonMaxSuppression", [corners, Tensor.zeros([1, 1, 2])])).toThrow("3 boxes, but scores for 2");
  });
});
