/** The quicker forms that only wide vectors use give the same results as the plain ones. */
import fc from "fast-check";
import { expect, test } from "vitest";
import { reciprocalParts } from "../../../src/backends/cpu/c/division.ts";
import { copy, pointwise } from "../../../src/backends/cpu/generators/pointwise.ts";
import * as F from "../../../src/tensor/formula.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { hasCompiler } from "../../support/native.js";
import { seededTensor } from "../../support/tensors.js";
import { Bench, tabulate } from "./harness.js";

const DIVISORS = [6, 255, -Math.SQRT2, 0.229];

test("the parts of a reciprocal have one sign, and add up to it", () => {
  fc.assert(
    fc.property(fc.float({ noNaN: true }), (c) => {
      const [high, low] = reciprocalParts(c) ?? [];
      fc.pre(high !== undefined);
      expect([high, low].map(Math.sign)).toEqual([Math.sign(c), Math.sign(c)]);
      expect(Math.abs(high * c - 1 + low * c)).toBeLessThan(2 ** -46);
    }),
  );
  expect(DIVISORS.every(reciprocalParts)).toBe(true);
  expect([0, 4, 1e-35, Infinity, Number.NaN].filter(reciprocalParts)).toEqual([]);
});

test.skipIf(!hasCompiler)("a division by a constant is rounded correctly", () => {
  const special = [0, -0, Infinity, -Infinity, Number.NaN, 3.4e38, -1e-25];
  const values = Float32Array.from({ length: 2 ** 16 }, (_, i) => special[i] ?? 1 + (i * 127.37) / 2 ** 23);
  const bench = new Bench({ native: {} });
  const inputs = [bench.input(Tensor.from(values))];
  const all = bench.output("float32", [DIVISORS.length, values.length]);
  for (const [row, c] of DIVISORS.entries()) {
    const output = { ...all, shape: [values.length], strides: [1], offset: row * values.length };
    pointwise(bench.schedule, { formula: F.div(F.input(0, "float32"), Math.fround(c)), inputs, output });
  }
  const expected = DIVISORS.flatMap((c) => Array.from(values, (x) => Math.fround(x / Math.fround(c))));
  expect(bench.result(all).data.findIndex((actual, i) => !Object.is(actual, expected[i]))).toBe(-1);
});

test.skipIf(!hasCompiler)("a short innermost axis gives way to a longer one", () => {
  const bench = new Bench({ native: {}, symbolic: "extents" });
  const x = seededTensor([3, 2, 531]);
  const [between, output] = [0, 1].map(() => bench.output("float32", [3, 531, 2], { fixed: [2] }));
  const turned = (view) => ({
    ...view,
    shape: [0, 2, 1].map((i) => view.shape[i]),
    strides: [0, 2, 1].map((i) => view.strides[i]),
  });
  const input = bench.input(x, { fixed: [1] });
  copy(bench.schedule, turned(input), between);
  pointwise(bench.schedule, {
    formula: F.add(F.unary("tanh")(F.input(0, "float32")), F.input(1, "float32")),
    inputs: [turned(input), between],
    output,
  });
  const expected = tabulate([3, 531, 2], ([i, j, c]) => Math.tanh(x.get(i, c, j)) + x.get(i, c, j));
  assertClose(bench.result(output), expected, { atol: 1e-6 });
});
