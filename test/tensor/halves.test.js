import { expect, test } from "vitest";
import { fromHalves, toHalves } from "../../src/tensor/halves.ts";
import { SMALL_FLOATS } from "../../src/tensor/small-floats.ts";

const CODES = Uint16Array.from({ length: 2 ** 16 }, (_, code) => code);
const firstDifference = (actual, expected) => actual.findIndex((value, i) => !Object.is(value, expected[i]));

test.each(["float16", "bfloat16"])("every %s, and every tie between two, converts as the bit layout says", (dtype) => {
  const { encode, decode } = SMALL_FLOATS[dtype];
  const values = fromHalves(CODES, dtype);
  expect(firstDifference(values, Float32Array.from(CODES, decode))).toBe(-1);
  const ties = values.map((value, code) => value + (value - values[Math.max(code - 1, 0)]) / 2);
  const beside = (step) => new Float32Array(new Int32Array(ties.buffer).map((bits) => bits + step).buffer);
  for (const floats of [values, ties, beside(-1), beside(1)]) {
    expect(firstDifference(toHalves(floats, dtype), Uint16Array.from(floats, encode))).toBe(-1);
  }
});
