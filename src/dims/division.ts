/** Division that rounds. Each result holds only where the divisor is not 0. */
import { bounds, knownAtMost } from "./bounds.ts";
import { abs, clamp, max } from "./choice.ts";
import { type Dim, DimOverflow, type Interval, operation, type SymbolicDim, termsOf } from "./expression.ts";
import { checked, floorQuotient, floorRemainder, gcd } from "./integers.ts";
import { add, commonFactor, constantOf, exactDiv, mul, neg, ofTerms, periodOf, splitBy, sub } from "./polynomial.ts";

/** Rounds down, as Python's `//`. */
export function floorDiv(a: Dim, b: Dim): Dim {
  if (b === 0) throw new DimOverflow("a size is divided by 0");
  if (typeof a === "number" && typeof b === "number") return floorQuotient(checked(a), checked(b));
  if (termsOf(b)[0].coefficient < 0) return floorDiv(neg(a), neg(b));
  return typeof b === "number" ? byConstant(a, checked(b)) : byExpression(a, b);
}

/** a // c for c > 0. In the atom that is left, coefficients lie in (-c, c), the first and the constant in [0, c). */
function byConstant(a: Dim, c: number): Dim {
  if (typeof a === "number") return floorQuotient(a, c);

  // (c*q + r)//c = q + r//c
  const whole = ofTerms(
    a.terms.map(({ coefficient, atoms }) => ({
      coefficient: (atoms.length > 0 ? Math.trunc : Math.floor)(coefficient / c),
      atoms,
    })),
  );
  if (whole !== 0) return add(whole, byConstant(sub(a, mul(whole, c)), c));

  // a//c = -((c - 1 - a)//c)
  if (a.terms[0].coefficient < 0) return neg(byConstant(sub(c - 1, a), c));

  // (g*x + k)//(g*c) = (x + k//g)//c
  const common = gcd(periodOf(a), c);
  if (common > 1) {
    const { quotient } = splitBy(sub(a, constantOf(a) % common), { coefficient: common, atoms: [] });
    return byConstant(quotient, c / common);
  }

  const [low, high] = bounds(a).map((end) => floorQuotient(end, c));
  if (low === high) return low;

  // (x//d + y)//c = (x + d*y)//(d*c), and -(x//d) = (d - 1 - x)//d
  for (const term of a.terms) {
    const [atom] = term.atoms;
    if (term.atoms.length !== 1 || Math.abs(term.coefficient) !== 1 || atom.kind !== "floorDiv") continue;
    const [x, d] = atom.args;
    if (typeof d !== "number") continue;
    const y = sub(a, ofTerms([term]));
    return byConstant(add(term.coefficient > 0 ? x : sub(d - 1, x), mul(y, d)), checked(d * c));
  }
  return operation("floorDiv", [a, c], [low, high]);
}

function byExpression(a: Dim, b: SymbolicDim): Dim {
  if (a === 0) return 0;

  // b = factor * core, and (q*core)//(factor*core) = q//factor
  const factor = commonFactor(b.terms);
  if (b.terms.length > 1) {
    const quotient = exactDiv(a, splitBy(b, factor).quotient);
    if (quotient !== undefined) return floorDiv(quotient, ofTerms([factor]));
  } else {
    const { quotient, rest } = splitBy(a, factor);
    if (quotient !== 0) return add(quotient, byExpression(rest, b));
  }

  const common = commonFactor([...termsOf(a), factor]);
  if (common.coefficient > 1 || common.atoms.length > 0) {
    return floorDiv(splitBy(a, common).quotient, splitBy(b, common).quotient);
  }

  if (knownAtMost(0, a) && knownAtMost(add(a, 1), b)) return 0;
  return operation("floorDiv", [a, b], quotientInterval(bounds(a), bounds(b)));
}

function quotientInterval([low, high]: Interval, [least]: Interval): Interval {
  if (least < 0) return [Math.min(low, 0 - high), Math.max(high, 0 - low)];
  const divisor = Math.max(least, 1);
  return [Math.min(floorQuotient(low, divisor), 0), Math.max(floorQuotient(high, divisor), 0)];
}

export function ceilDiv(a: Dim, b: Dim): Dim {
  return typeof b !== "number" && knownAtMost(0, b) ? floorDiv(add(a, b, -1), b) : neg(floorDiv(neg(a), b));
}

/** Rounds towards 0, as C and ONNX's Div do. */
export function truncDiv(a: Dim, b: Dim): Dim {
  if (typeof a === "number" && typeof b === "number") return a * b < 0 ? ceilDiv(a, b) : floorDiv(a, b);
  const exact = exactDiv(a, b);
  if (exact !== undefined) return exact;
  const sign = knownAtMost(0, b) ? 1 : knownAtMost(b, 0) ? -1 : clamp(b, -1, 1);
  const size = typeof sign === "number" ? mul(b, sign) : abs(b);
  return mul(sign, sub(floorDiv(max(a, 0), size), floorDiv(max(neg(a), 0), size)));
}

/** Has the sign of the divisor, as Python's `%`. By a constant it is a - b*(a//b), so that it cancels against `//`. */
export function mod(a: Dim, b: Dim): Dim {
  if (typeof a === "number" && typeof b === "number" && b !== 0) return floorRemainder(checked(a), checked(b));
  const quotient = floorDiv(a, b);
  if (typeof b === "number" || typeof quotient === "number") return sub(a, mul(b, quotient));
  if (exactDiv(a, b) !== undefined) return 0;
  const [low, high] = bounds(b);
  return operation("mod", [a, b], [Math.min(low + 1, 0), Math.max(high - 1, 0)]);
}
