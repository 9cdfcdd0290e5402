import type { DType } from "./dtype.ts";

/** A binary float of at most 16 bits. */
export interface SmallFloat {
  /** The greatest finite value. */
  readonly max: number;
  /** The bit pattern nearest to a value, ties to even. Overflow gives infinity, else NaN, else the greatest value. */
  encode(value: number): number;
  decode(code: number): number;
}

/**
 * How the top codes are spent: `ieee` has infinities and NaNs, `fn` only NaN (all ones), `fnuz` only NaN (in place of
 * -0), and `finite` neither.
 */
type Specials = "ieee" | "fn" | "fnuz" | "finite";

export function roundHalfEven(x: number): number {
  const rounded = Math.round(x);
  return rounded - x === 0.5 && rounded % 2 !== 0 ? rounded - 1 : rounded;
}

const bitsView = new DataView(new ArrayBuffer(8));

/** floor(log2(x)) of a positive normal double, exactly. */
export function exponentOf(x: number): number {
  bitsView.setFloat64(0, x);
  return ((bitsView.getUint16(0) >> 4) & 0x7ff) - 1023;
}

function smallFloat(exponentBits: number, mantissaBits: number, bias: number, specials: Specials): SmallFloat {
  const sign = 1 << (exponentBits + mantissaBits);
  const unit = 1 << mantissaBits;
  const infinity = sign - unit;
  const greatest = { ieee: infinity - 1, fn: sign - 2, fnuz: sign - 1, finite: sign - 1 }[specials];
  const nan = { ieee: infinity | (unit >> 1), fn: sign - 1, fnuz: sign, finite: sign }[specials];
  const overflow = { ieee: infinity, fn: nan, fnuz: nan, finite: greatest }[specials];
  // The distance between neighbours, by biased exponent. Subnormals share that of the first binade.
  const spacing = Float64Array.from(
    { length: 1 << exponentBits },
    (_, e) => 2 ** (Math.max(e, 1) - bias - mantissaBits),
  );
  const magnitudeOf = (code: number) => ((code % unit) + (code >= unit ? unit : 0)) * spacing[code >> mantissaBits];
  return {
    max: magnitudeOf(greatest),
    encode(value) {
      if (Number.isNaN(value)) return nan;
      const size = Math.abs(value);
      const biased = Math.max(exponentOf(size) + bias, 1);
      const code = biased < spacing.length ? (biased - 1) * unit + roundHalfEven(size / spacing[biased]) : sign;
      if (code === 0 && specials === "fnuz") return 0;
      return (code > greatest ? overflow : code) | (value < 0 || Object.is(value, -0) ? sign : 0);
    },
    decode(code) {
      const rest = code & (sign - 1);
      if (specials === "fnuz" && code === sign) return Number.NaN;
      if (rest > greatest && !(specials === "ieee" && rest === infinity)) return Number.NaN;
      const size = rest > greatest ? Number.POSITIVE_INFINITY : magnitudeOf(rest);
      return code & sign ? -size : size;
    },
  };
}

/** Unsigned powers of two, with 255 for NaN. A value halfway between two of them goes up. */
const powersOfTwo: SmallFloat = {
  max: 2 ** 127,
  encode: (value) => (value > 0 ? Math.min(Math.max(exponentOf(value / 0.75) + 127, 0), 255) : 255),
  decode: (code) => (code === 255 ? Number.NaN : 2 ** (code - 127)),
};

export const SMALL_FLOATS: Partial<Record<DType, SmallFloat>> = {
  float16: smallFloat(5, 10, 15, "ieee"),
  bfloat16: smallFloat(8, 7, 127, "ieee"),
  float8_e4m3fn: smallFloat(4, 3, 7, "fn"),
  float8_e4m3fnuz: smallFloat(4, 3, 8, "fnuz"),
  float8_e5m2: smallFloat(5, 2, 15, "ieee"),
  float8_e5m2fnuz: smallFloat(5, 2, 16, "fnuz"),
  float4_e2m1fn: smallFloat(2, 1, 1, "finite"),
  float8_e8m0fnu: powersOfTwo,
};
