import { expect, test } from "vitest";
import { converterTo } from "../../src/tensor/convert.ts";

test.each([
  ["int8", 200, -56],
  ["int8", -1.9, -1],
  ["uint8", -1, 255],
  ["int4", 9, -7],
  ["uint2", 7, 3],
  ["int32", -0.5, 0],
  ["int32", 2n ** 60n + 5n, 5],
  ["uint32", -1n, 2 ** 32 - 1],
  ["int64", -2.9, -2n],
  ["int64", 2n ** 63n, -(2n ** 63n)],
  ["int64", NaN, 0n],
  ["int64", true, 1n],
  ["uint64", -1, 2n ** 64n - 1n],
  ["bool", 0.25, 1],
  ["bool", -0, 0],
  ["bool", NaN, 1],
  ["float16", 2049, 2048],
  ["float32", 0.1, Math.fround(0.1)],
  ["float32", 2n ** 60n + 2n ** 36n, 2 ** 60],
  ["float32", 2n ** 60n + 2n ** 36n + 1n, 2 ** 60 + 2 ** 37],
  ["float32", -(2n ** 60n + 2n ** 36n + 1n), -(2 ** 60 + 2 ** 37)],
  ["float32", -(2n ** 60n + 2n ** 36n - 1n), -(2 ** 60)],
  ["float64", 3n, 3],
  ["string", 12n, "12"],
])("%s holds %s as %s", (dtype, value, held) => {
  expect(converterTo(dtype)(value)).toBe(held);
});
