/** The algebra against bigint arithmetic, on random expression trees. */
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import * as D from "../../src/dims/index.ts";

const EXPORTS = new Map(Object.entries(D));
const LEAVES = { a: D.symbol("a"), b: D.symbol("b"), c: D.symbol("c"), v: D.fresh("value") };

const floor = (a, b) => a / b - (a % b !== 0n && a < 0n !== b < 0n ? 1n : 0n);
const dividing = (divide) => (a, b) => (b === 0n ? undefined : divide(a, b));
const INTEGERS = {
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  floorDiv: dividing(floor),
  ceilDiv: dividing((a, b) => -floor(-a, b)),
  truncDiv: dividing((a, b) => a / b),
  mod: dividing((a, b) => a - b * floor(a, b)),
  min: (a, b) => (a - b < 0n ? a : b),
  max: (a, b) => (a - b > 0n ? a : b),
  broadcast: (a, b) => (a === 1n ? b : b === 1n || a === b ? a : undefined),
  isEqual: (a, b) => BigInt(a === b),
  isLess: (a, b) => BigInt(a < b),
};

/** A tree is a number, the name of a leaf, or [operation, tree, tree]. */
function trees(names, depth) {
  const constant = fc.oneof(fc.integer({ min: -4, max: 8 }), fc.constantFrom(1, 2, 2, 3, 16, 512));
  const leaf = fc.oneof(fc.constantFrom(...names), fc.constant(names[0]), constant);
  if (depth === 0) return leaf;
  const [inner, operation] = [trees(names, depth - 1), fc.constantFrom(...Object.keys(INTEGERS), "add", "floorDiv")];
  const any = fc.tuple(operation, inner, inner);
  return fc.oneof(leaf, any, any, fc.tuple(operation, inner, constant));
}

const build = (tree) =>
  Array.isArray(tree) ? EXPORTS.get(tree[0])(build(tree[1]), build(tree[2])) : (LEAVES[tree] ?? tree);

/** The tree's value, or undefined where it has none among the safe integers. */
function exactValue(tree, point) {
  if (!Array.isArray(tree)) return point[tree] ?? tree;
  const [a, b] = [exactValue(tree[1], point), exactValue(tree[2], point)];
  if (a === undefined || b === undefined) return undefined;
  const value = Number(INTEGERS[tree[0]](BigInt(a), BigInt(b)));
  return Number.isSafeInteger(value) ? value : undefined;
}

const small = fc.oneof(fc.nat(2), fc.nat(12));
const sizes = fc.oneof(small, small, small, fc.constantFrom(511, 512, 513, D.MAX_SIZE));
const points = fc.array(fc.record({ a: sizes, b: sizes, c: small, v: fc.integer({ min: -9, max: 9 }) }), {
  minLength: 24,
  maxLength: 24,
});
const bindings = (point) => new Map(Object.entries(point).map(([name, n]) => [D.asSymbol(LEAVES[name]).key, n]));
const isSmall = (point) => point.a <= 12 && point.b <= 12;

/** Runs `check` on the dims of some trees, with the points at which all of them have a value. */
function forAll(arbitraries, check) {
  fc.assert(
    fc.property(fc.tuple(...arbitraries), points, (drawn, candidates) => {
      const samples = candidates
        .map((point) => ({ point, values: drawn.map((tree) => exactValue(tree, point)) }))
        .filter(({ values }) => !values.includes(undefined));
      fc.pre(samples.length > 0);
      try {
        check(drawn.map(build), samples);
      } catch (error) {
        fc.pre(!(error instanceof D.DimOverflow));
        throw error;
      }
    }),
  );
}

/** At large sizes a canonical form may pass through unsafe integers where the tree does not. */
function expectValue(d, point, value) {
  const actual = D.evaluate(d, bindings(point));
  if (isSmall(point) || !Number.isNaN(actual)) expect(actual, `${d} at ${JSON.stringify(point)}`).toBe(value);
}

describe.each([
  ["one size", ["a"]],
  ["sizes and a signed value", ["a", "b", "c", "v"]],
])("over %s", (_, names) => {
  const [shallow, deep] = [trees(names, 2), trees(names, 3)];

  test("a dim has its tree's value, which lies within its bounds", () => {
    forAll([deep], ([d], samples) => {
      const [low, high] = D.bounds(d);
      for (const { point, values } of samples) {
        expectValue(d, point, values[0]);
        expect(low <= values[0] && values[0] <= high, `${low} <= ${d} <= ${high}`).toBe(true);
      }
    });
  });

  test("what is known of two dims is true", () => {
    forAll([deep, shallow], ([a, b], samples) => {
      const [atMost, atLeast, different] = [D.knownAtMost(a, b), D.knownAtMost(b, a), D.knownDifferent(a, b)];
      const wrong = ({ values: [x, y] }) => (atMost && x > y) || (atLeast && x < y) || (different && x === y);
      expect(samples.find(wrong)).toBeUndefined();
    });
  });

  test("exactDiv undoes mul, and gives nothing but true quotients", () => {
    forAll([shallow, shallow], ([a, b]) => {
      if (b !== 0) expect(D.keyOf(D.exactDiv(D.mul(a, b), b))).toBe(D.keyOf(a));
      const quotient = D.exactDiv(a, b);
      if (quotient !== undefined) expect(D.keyOf(D.mul(quotient, b))).toBe(D.keyOf(a));
    });
  });

  test("substituting one symbol, or all, keeps the value", () => {
    forAll([deep], ([d], [{ point, values }]) => {
      expect(D.substitute(d, ({ key }) => bindings(point).get(key))).toBe(values[0]);
      const partly = D.substitute(d, ({ name }) => (name === "a" ? point.a : undefined));
      expect(D.symbolsOf(partly).map(({ name }) => name)).not.toContain("a");
      expectValue(partly, point, values[0]);
    });
  });

  test("the order of operands does not change the form", () => {
    forAll([shallow, shallow, shallow], ([a, b, c]) => {
      for (const operation of [D.add, D.mul, D.min, D.max]) {
        expect(D.keyOf(operation(a, b, c))).toBe(D.keyOf(operation(c, a, b)));
      }
      expect(D.keyOf(D.mul(a, D.add(b, c)))).toBe(D.keyOf(D.add(D.mul(a, b), D.mul(c, a))));
    });
  });
});

test("parse reads back what format writes", () => {
  forAll([trees(["a", "b", "c"], 3)], ([d]) => expect(D.format(D.parse(D.format(d)))).toBe(D.format(d)));
});

test("plain numbers give plain numbers, and never -0", () => {
  for (const [name, reference] of Object.entries(INTEGERS)) {
    for (let a = -6; a <= 6; a++) {
      for (let b = -6; b <= 6; b++) {
        const expected = reference(BigInt(a), BigInt(b));
        if (expected !== undefined) expect(EXPORTS.get(name)(a, b), `${name}(${a}, ${b})`).toBe(Number(expected));
      }
    }
  }
  expect([D.neg(0), D.exactDiv(0, -3), D.exactDiv(7, 2), D.exactDiv(7, 0)]).toEqual([0, 0, undefined, undefined]);
});
