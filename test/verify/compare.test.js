import { expect, test } from "vitest";
import { Tensor } from "../../src/tensor/tensor.ts";
import { compareValues } from "../../src/verify/compare.ts";
import { recordedTolerance } from "../../src/verify/recorded.ts";

const of = (values, dtype) => Tensor.from(values, undefined, dtype);
const sequence = (...items) => ({ kind: "sequence", items });
const optional = (value) => ({ kind: "optional", value });
const map = (keys, values) => ({ kind: "map", keys: of(keys), values: of(values) });

test.each([
  ["NaN and infinity with themselves", true, of([NaN, Infinity, 0]), of([NaN, Infinity, -0])],
  ["NaN with a number", false, of([NaN]), of([0])],
  ["infinity with a number", false, of([Infinity]), of([3e38])],
  ["a rounding beside large values", true, of([1000, 900, 0]), of([1000, 900, 1e-3])],
  ["the same error beside small values", false, of([1, 0.9, 0]), of([1, 0.9, 1e-3])],
  ["tiny values", false, of([1e-9]), of([1.1e-9])],
  ["an error beside a mask", false, of([-1e9, -1e9, 1, 2]), of([-1e9, -1e9, 1, 2.1])],
  ["one step of float16", true, of([1], "float16"), of([1.001], "float16")],
  ["as much in float32", false, of([1]), of([1.001])],
  ["integers beyond 2^53", false, of([2n ** 60n]), of([2n ** 60n + 1n])],
  ["equal strings", true, of(["a"]), of(["a"])],
  ["strings that spell one number", false, of(["1"]), of(["1.0"])],
  ["another type", false, of([1]), of([1], "float64")],
  ["another shape", false, of([1]), Tensor.scalar(1)],
  ["equal sequences", true, sequence(of([1]), of([2, 3])), sequence(of([1]), of([2, 3]))],
  ["a later item", false, sequence(of([1]), of([2])), sequence(of([1]), of([3]))],
  ["a longer sequence", false, sequence(of([1])), sequence(of([1]), of([1]))],
  ["empty optionals", true, optional(), optional()],
  ["an empty and a full optional", false, optional(), optional(of([1]))],
  ["maps in another order", true, map(["a", "b"], [1, 2]), map(["b", "a"], [2, 1])],
  ["maps with another key", false, map(["a", "b"], [1, 2]), map(["a", "c"], [1, 2])],
])("%s: agreement is %s", (_, agrees, expected, actual) => {
  expect(compareValues(expected, actual, {}).agrees).toBe(agrees);
});

test("the figures", () => {
  const gap = compareValues(Tensor.from([3, 4, 0, 1], [2, 2]), Tensor.from([4, 3, 0, 1], [2, 2]), {});
  expect([gap.maxError, gap.cosine, gap.sameTop, gap.rows]).toEqual([1, 25 / 26, 1, 2]);
});

test("given tolerances bind floats only", () => {
  const agrees = (dtype, tolerance) => compareValues(of([10], dtype), of([11], dtype), tolerance).agrees;
  const tolerances = [{ atol: 1 }, { rtol: 0.1 }, { atol: 0.5, rtol: 0.04 }];
  expect(tolerances.map((tolerance) => agrees("float32", tolerance))).toEqual([true, true, false]);
  expect(agrees("int32", { atol: 5 })).toBe(false);
});

test("a recording that lies wholly below the default atol can still fail", () => {
  const agrees = (recorded, actual, given = {}) =>
    compareValues(of(recorded), of(actual), recordedTolerance(of(recorded), given)).agrees;
  expect([agrees([5e-5, 2e-5], [0, 0]), agrees([5e-5, 2e-5], [5.1e-5, 2e-5])]).toEqual([false, true]);
  expect([agrees([0, 0], [5e-5, 0]), agrees([5e-5], [0], { atol: 1e-4 })]).toEqual([true, true]);
});
