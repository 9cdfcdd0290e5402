/** Sine and cosine of any float32. The angle is first written as n π/2 + r, with |r| <= π/4. */
import { COSINE, SINE, TURNS_PER_RADIAN } from "../../../plan/approximations.ts";
import { range } from "../../../tensor/shape.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { apply, constant, type IrValue, pack } from "../ir/value.ts";
import { anyLane } from "./lanes.ts";
import { floats, MANTISSA_BITS, polynomial, ROUNDER, SIGN_BIT } from "./math.ts";

/** Up to here, n has at most 12 bits. */
const SMALL_ANGLE = 6000;

/** π/2 as a sum. Each part but the last has at most 12 bits, so that its product with a small n is exact. */
const HALF_PI = [1.5703125, 4.837512969970703e-4, 7.549533620476723e-8, 2.563344151594519e-12];

/** The fraction of x/2π in units of 2^-64. For x = m 2^e, only 64 bits of 1/2π matter, and whole turns wrap away. */
function turnsOf(k: KernelBuilder, bits: IrValue): IrValue {
  const exponent = bits.shr(MANTISSA_BITS).sub(127 + MANTISSA_BITS);
  const place = k.let(exponent.add(64));
  const wordAt = (words: readonly bigint[]) =>
    words
      .map((word) => constant(word, "i64"))
      .reduceRight((later, word, i) => place.lt(64 * (i + 1)).select(word, later));
  const shift = k.let(place.and(63));
  const high = apply("shl", wordAt(TURNS_PER_RADIAN.slice(0, -1)), shift);
  const low = apply("shr", wordAt(TURNS_PER_RADIAN.slice(1).map((word) => word >> 1n)), apply("xor", shift, 63));
  const mantissa = bits.and(2 ** MANTISSA_BITS - 1).or(2 ** MANTISSA_BITS);
  return k.let(mantissa.mul(high.or(low)));
}

/** For an angle that is not negative. Only the low two bits of n are meaningful. */
function reduced(k: KernelBuilder, angle: IrValue): [n: IrValue, r: IrValue] {
  const rounded = k.let(angle.fma(2 / Math.PI, ROUNDER));
  const whole = k.let(rounded.sub(ROUNDER));
  const n = k.variable(rounded.bitcast("vi32"));
  const r = k.variable(HALF_PI.reduce((rest, part) => whole.fma(-part, rest), angle));
  const isLarge = k.let(floats(SMALL_ANGLE).lt(angle).and(angle.lt(Infinity)));
  k.if(anyLane(k, isLarge), () => {
    const turns = range(k.target.lanes).map((lane) =>
      turnsOf(k, k.let(angle.bitcast("vi32").lane(lane).convert("i64"))),
    );
    const quarters = pack(turns.map((turn) => turn.shr(61).add(1).shr(1).convert("i32")));
    const rests = pack(turns.map((turn) => turn.shl(2).convert("f32")));
    k.set(n, isLarge.select(quarters, n));
    k.set(r, isLarge.select(rests.mul(Math.PI * 2 ** -65), r));
  });
  return [n, r];
}

/** The bits of sin(|x| + quarters π/2). */
function sineBits(k: KernelBuilder, x: IrValue, quarters: number): IrValue {
  const [n, r] = reduced(k, k.let(apply("abs", x)));
  const quadrant = k.let(n.add(quarters));
  const square = k.let(r.mul(r));
  const sine = polynomial(square, SINE).mul(r);
  const cosine = polynomial(square, COSINE);
  return apply("xor", quadrant.and(1).eq(0).select(sine, cosine).bitcast("vi32"), quadrant.and(2).shl(30));
}

export const sin = (k: KernelBuilder, x: IrValue): IrValue =>
  apply("xor", sineBits(k, x, 0), x.bitcast("vi32").and(SIGN_BIT)).bitcast("vf32");

export const cos = (k: KernelBuilder, x: IrValue): IrValue => sineBits(k, x, 1).bitcast("vf32");
