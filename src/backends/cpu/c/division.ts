/**
 * Division by a constant c as fma(x, high, x * low), where high + low is 1/c to 46 bits. On AVX-512 that takes a tenth
 * of the time of a division. It is used only where it gives the same float, unless the quotient is under 2^-100.
 */

/** How far a quotient of mantissas can be from a tie, in units of 1 / (divisor * 2^24), and yet be rounded wrongly. */
const REACH = 16;

/** The mantissa of a positive normal float32, as an odd integer. */
function oddMantissa(value: number): number {
  const mantissa = (new Uint32Array(Float32Array.of(value).buffer)[0] & 0x7fffff) | 0x800000;
  return mantissa / (mantissa & -mantissa);
}

/** The mantissas x for which x / divisor lies within reach of a tie. They solve x * 2^shift ≡ r, for a small r. */
function nearTies(divisor: number): number[] {
  const found: number[] = [];
  const bits = 32 - Math.clz32(divisor);
  for (let r = -REACH; r <= REACH; r++) {
    // A short divisor is so far from each tie, in the quotient's own scale, that the error cannot reach it.
    if (r === 0 || Math.abs(r) > divisor * 2 ** -20) continue;
    let x = (r + divisor) % divisor;
    for (let shift = 1; shift <= bits + 1; shift++) {
      x = (x % 2 === 0 ? x : x + divisor) / 2;
      if (shift < bits) continue;
      for (let mantissa = x; mantissa < 2 ** 24; mantissa += divisor) found.push(mantissa);
    }
  }
  return found;
}

/** The two parts of 1/c. They have one sign, so that zeros and infinities come out right. Undefined if c does not suit. */
export function reciprocalParts(c: number): [high: number, low: number] | undefined {
  const size = Math.abs(Math.fround(c));
  if (!(size > 2 ** -30 && size < 2 ** 30) || oddMantissa(size) === 1) return undefined;
  const nearest = Math.fround(1 / size);
  const high = nearest * size < 1 ? nearest : Math.fround(nearest * (1 - 2 ** -24));
  const low = Math.fround((1 - high * size) / size);
  const isRight = (x: number) => {
    // This sum has been rounded to a double, so the true one lies between its neighbours.
    const sum = x * high + Math.fround(x * low);
    return [1 - 2 ** -52, 1 + 2 ** -52].every((nudge) => Math.fround(sum * nudge) === Math.fround(x / size));
  };
  return nearTies(oddMantissa(size)).every(isRight) ? [Math.sign(c) * high, Math.sign(c) * low] : undefined;
}
