/** Exact arithmetic on safe integers. Nothing here gives -0. */
import { DimOverflow } from "./expression.ts";

export function checked(value: number): number {
  if (!Number.isSafeInteger(value)) throw new DimOverflow(`the size ${value} is not a whole number below 2^53`);
  return value + 0;
}

export const floorQuotient = (a: number, b: number): number => Math.floor(a / b) + 0;

/** Has the sign of the divisor, as in Python. */
export function floorRemainder(a: number, b: number): number {
  const remainder = (a % b) + 0;
  return remainder * b < 0 ? remainder + b : remainder;
}

export const gcd = (a: number, b: number): number => (b === 0 ? Math.abs(a) : gcd(b, a % b));

export const lcm = (a: number, b: number): number => (a / gcd(a, b)) * b;
