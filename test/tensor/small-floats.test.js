import { describe, expect, test } from "vitest";
import { DTYPES } from "../../src/tensor/dtype.ts";
import { range } from "../../src/tensor/shape.ts";
import { roundHalfEven, SMALL_FLOATS } from "../../src/tensor/small-floats.ts";

describe.each([
  // type, code of 1, least positive value, greatest value, NaN codes, what an overflow becomes
  ["float16", 0x3c00, 2 ** -24, 65504, 2046, Infinity],
  ["bfloat16", 0x3f80, 2 ** -133, 255 * 2 ** 120, 254, Infinity],
  ["float8_e4m3fn", 0x38, 2 ** -9, 448, 2, NaN],
  ["float8_e4m3fnuz", 0x40, 2 ** -10, 240, 1, NaN],
  ["float8_e5m2", 0x3c, 2 ** -16, 57344, 6, Infinity],
  ["float8_e5m2fnuz", 0x40, 2 ** -17, 57344, 1, NaN],
  ["float4_e2m1fn", 2, 0.5, 6, 0, 6],
])("%s", (dtype, one, least, greatest, nans, overflow) => {
  const { encode, decode, max } = SMALL_FLOATS[dtype];
  const codes = range(2 ** DTYPES[dtype].bits);

  test("has the format's landmarks", () => {
    expect([decode(one), decode(1), max]).toEqual([1, least, greatest]);
    expect(codes.filter((code) => Number.isNaN(decode(code)))).toHaveLength(nans);
    expect([2 * greatest, Infinity, -Infinity].map((x) => decode(encode(x)))).toEqual([overflow, overflow, -overflow]);
    expect(decode(encode(-least / 4))).toBe(dtype.endsWith("uz") ? 0 : -0);
    if (nans > 0) expect(decode(encode(NaN))).toBeNaN();
  });

  test("encodes each of its values as itself", () => {
    expect(codes.filter((code) => !Number.isNaN(decode(code)) && encode(decode(code)) !== code)).toEqual([]);
  });

  test("rounds to the nearer neighbour, and a tie to the even one", () => {
    const wrong = range(encode(greatest)).filter((code) => {
      const middle = (decode(code) + decode(code + 1)) / 2;
      const [below, at, above] = [1 - 2 ** -40, 1, 1 + 2 ** -40].map((nudge) => encode(middle * nudge));
      return below !== code || at !== code + (code % 2) || above !== code + 1;
    });
    expect(wrong).toEqual([]);
  });
});

test("float8_e8m0fnu holds powers of two", () => {
  const { encode, decode } = SMALL_FLOATS.float8_e8m0fnu;
  expect(range(256).map((code) => encode(decode(code)))).toEqual(range(256));
  expect([1, 1.49, 1.5, -1, Infinity].map((x) => decode(encode(x)))).toEqual([1, 1, 2, NaN, NaN]);
});

test("roundHalfEven keeps the sign of zero", () => {
  expect([0.5, 1.5, 2.5, -0.5, -1.5, -2.5, 0.49999999999999994].map(roundHalfEven)).toEqual([0, 2, 2, -0, -2, -2, 0]);
});
