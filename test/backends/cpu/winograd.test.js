/** The error of each output of Winograd's convolution follows that output's own window. */
import { describe, expect, test } from "vitest";
import { conv } from "../../../src/backends/cpu/generators/conv.ts";
import { forEachIndex } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { seededTensor } from "../../support/tensors.js";
import { Bench, ROUNDINGS, tabulate } from "./harness.js";

const CHANNELS = 16;
const OUTPUTS = 19;
const TRAINED = seededTensor([OUTPUTS, CHANNELS, 3, 3], { seed: 2 });

/** The first few outputs whose error is over `tolerance` times the sum of the sizes of their own terms. */
function misses(style, image, weights, tolerance) {
  const bench = new Bench(style);
  const size = image.shape[2];
  const output = bench.output("float32", [1, OUTPUTS, size, size], { fixed: [1] });
  const views = {
    input: bench.input(image, { fixed: [1] }),
    weights: bench.input(weights, { constant: true }),
    output,
  };
  conv(bench.schedule, { ...views, groups: 1, strides: [1, 1], dilations: [1, 1], padsBefore: [1, 1] });
  expect(bench.schedule.launches.at(-1).kernel.name).toBe("winograd");
  const result = bench.result(output);
  const [xs, ws] = [image.data, weights.data];
  const wrong = [];
  forEachIndex(result.shape, ([, o, y, x]) => {
    let sum = 0;
    let scale = 0;
    for (let tap = 0; tap < 9; tap++) {
      const row = y + Math.floor(tap / 3) - 1;
      const column = x + (tap % 3) - 1;
      if (Math.min(row, column) < 0 || Math.max(row, column) >= size) continue;
      for (let c = 0; c < CHANNELS; c++) {
        const term = xs[(c * size + row) * size + column] * ws[(o * CHANNELS + c) * 9 + tap];
        sum += term;
        scale += Math.abs(term);
      }
    }
    const actual = result.get(0, o, y, x);
    const isRight = Number.isFinite(sum) ? Math.abs(actual - sum) <= tolerance * scale : Object.is(actual, sum);
    if (!isRight) wrong.push({ o, y, x, actual, sum });
  });
  return wrong.slice(0, 3);
}

test.each([1, 4, 5])("an image of %i pixels a side, whose size is not fixed", (size) => {
  expect(misses({ symbolic: "extents" }, seededTensor([1, CHANNELS, size, size]), TRAINED, 4e-6)).toEqual([]);
});

const changed = (tensor, change) => tabulate(tensor.shape, (index) => change(tensor.get(...index), index));

describe.each(ROUNDINGS.flatMap((style) => [13, 22].map((size) => [style, size])))("%j, %i pixels", (style, size) => {
  const image = seededTensor([1, CHANNELS, size, size]);
  const sparse = changed(image, (value, [, c, y, x]) => ((7 * y + 3 * x + c) % 23 === 0 ? value : 0));

  test.each([1e3, -9999, 1e9, -3e37, Infinity, Number.NaN])("a pixel of %d spoils no other window", (outlier) => {
    const spoilt = changed(image, (value, [, c, y, x]) => (y % 7 === 3 && x % 9 === 2 && c < 1 + y ? outlier : value));
    const weights = changed(TRAINED, (value) => value / 16);
    expect(misses(style, spoilt, weights, 4e-6)).toEqual([]);
  });

  test("a window of zeros gives 0, and a faint one keeps its precision", () => {
    const faded = changed(image, (value, [, , y, x]) => value * (y > 6 ? 0 : x > 5 ? 1e-6 : 1));
    expect(misses(style, faded, TRAINED, 4e-6)).toEqual([]);
  });

  test("an output is 0 where its weights meet only zeros, whatever else is in the window", () => {
    const diagonal = changed(TRAINED, (value, [o, c, y, x]) => (o === c && (o % 2 || y + x === 0) ? value : 0));
    expect(misses(style, sparse, diagonal, 1e-2)).toEqual([]);
  });

  test("whole numbers are counted exactly", () => {
    const whole = (tensor) =>
      Tensor.from(
        tensor.data.map((value) => Math.round(3 * value)),
        tensor.shape,
      );
    expect(misses(style, whole(image), whole(TRAINED), 0)).toEqual([]);
  });
});
