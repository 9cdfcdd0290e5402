import { InputError, quote } from "../errors.ts";
import { floorDiv, mod } from "./division.ts";
import { type Dim, DimOverflow, symbol } from "./expression.ts";
import { checked } from "./integers.ts";
import { add, mul, neg, sub } from "./polynomial.ts";
import { APPLY } from "./substitute.ts";

const TOKEN = /\d+|[\p{ID_Start}_]\p{ID_Continue}*|`[^`]*`|\/\/|\S/gu;
const MAX_DEPTH = 500;

type Operators = ReadonlyMap<string, (a: Dim, b: Dim) => Dim>;

const SUMS: Operators = new Map(Object.entries({ "+": add, "-": sub }));
const PRODUCTS: Operators = new Map(Object.entries({ "*": mul, "//": floorDiv, "%": mod }));

const unescapeName = (name: string) =>
  name.replace(/\\u([0-9a-f]{4})/gi, (_, code: string) => String.fromCharCode(Number.parseInt(code, 16)));

/** Reads what `format` writes. Every name is an input symbol. */
export function parse(text: string): Dim {
  const tokens: readonly string[] = text.match(TOKEN) ?? [];
  let at = 0;

  function fail(why: string): never {
    throw new InputError(`cannot read the size ${quote(text)}: ${why}`);
  }

  function expected(what: string): never {
    return fail(`expected ${what}, but ${at < tokens.length ? `found ${quote(tokens[at])}` : "the text ends"}`);
  }

  function take(token: string): boolean {
    if (tokens[at] !== token) return false;
    at++;
    return true;
  }

  function chain(operators: Operators, operand: () => Dim): Dim {
    let result = operand();
    for (let apply = operators.get(tokens[at]); apply; apply = operators.get(tokens[at])) {
      at++;
      result = apply(result, operand());
    }
    return result;
  }

  const expression = (depth: number): Dim => chain(SUMS, () => chain(PRODUCTS, () => factor(depth)));

  function closed<T>(inside: T): T {
    return take(")") ? inside : expected('")"');
  }

  function factor(depth: number): Dim {
    if (depth > MAX_DEPTH) fail(`it is nested over ${MAX_DEPTH} deep`);
    if (take("-")) return neg(factor(depth + 1));
    if (take("+")) return factor(depth + 1);
    if (take("(")) return closed(expression(depth + 1));
    const token = tokens[at] ?? "";
    if (!/^([\d_\p{ID_Start}]|`[^`]*`)/u.test(token)) expected("a whole number or a name");
    at++;
    if (/^\d/.test(token)) return checked(Number(token));
    if (token.startsWith("`")) return symbol(unescapeName(token.slice(1, -1)));
    if (!take("(")) return symbol(token);
    if (token !== "min" && token !== "max" && token !== "broadcast") {
      return fail(`${quote(token)} is not a function; use min, max or broadcast`);
    }
    const args = [expression(depth + 1)];
    while (take(",")) args.push(expression(depth + 1));
    return APPLY[token](closed(args));
  }

  try {
    const result = expression(0);
    return at === tokens.length ? result : expected("one of + - * // % (put an unusual name in backticks)");
  } catch (error) {
    if (error instanceof DimOverflow) fail(error.message);
    throw error;
  }
}
