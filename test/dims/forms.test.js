import { describe, expect, test } from "vitest";
import * as D from "../../src/dims/index.ts";

const [n, m] = [D.symbol("n"), D.symbol("m")];

test.each([
  ["1 + seq + seq", "2*seq + 1"],
  ["(a + b)*(a - b)", "a*a - b*b"],
  ["-n + 512", "512 - n"],
  ["(2*n + 1)//2", "n"],
  ["(n//2)//2", "n//4"],
  ["((n - 1)//2 + 1 - 1)//2 + 1", "(n + 3)//4"],
  ["(H + 2 - 3)//2 + 1", "(H + 1)//2"],
  ["-(-n//2)", "(n + 1)//2"],
  ["n//-2", "-((n + 1)//2)"],
  ["6*a*b//3", "2*a*b"],
  ["(4*n + 2)//8", "n//2"],
  ["a*b//b", "a"],
  ["6*a*b//(4*a*c)", "(3*b)//(2*c)"],
  ["3*a*(W + 1)//(2*W + 2)", "a + a//2"],
  ["(a*b + c)//b", "a + c//b"],
  ["n//(n + 1)", "0"],
  ["min(n, 3)//4", "0"],
  ["4*n % 2", "0"],
  ["(4*n + 3) % 2", "1"],
  ["a*b % b", "0"],
  ["n - n % 2", "2*(n//2)"],
  ["n % 4 % 4", "n - 4*(n//4)"],
  ["n + (8 - n % 8) % 8", "8*((n + 7)//8)"],
  ["(n + (7 - n % 7) % 7)//7", "(n + 6)//7"],
  ["min(n, n + 1)", "n"],
  ["max(n, 0)", "n"],
  ["min(n, 2147483647)", "n"],
  ["min(n, 9007199254740991)", "n"],
  ["min(a*b, 9007199254740991)", "a*b"],
  ["min((n + 1)//2, n + 1)", "(n + 1)//2"],
  ["min(min(b, 9), min(a, 5))", "min(a, b, 5)"],
  ["min(min(n, 5) + 1, 3)", "min(n + 1, 3)"],
  ["max(min(n, 512), 0)", "min(n, 512)"],
  ["max(n - min(n, k), 0)", "n - min(k, n)"],
  ["max(n - n//2, 0)", "n - n//2"],
  ["min(a % b, b)", "a % b"],
  ["broadcast(n, 1)", "n"],
  ["broadcast(n, 0)", "0"],
  ["broadcast(5, n)", "5"],
  ["broadcast(broadcast(c, a), broadcast(b, a))", "broadcast(a, b, c)"],
  ["broadcast(min(n, 512), n)", "n"],
  ["broadcast(n, 2*m)", "2*m"],
  ["broadcast(n, n//2)", "broadcast(n//2, n)"],
])("%s is %s", (text, form) => {
  expect(D.format(D.parse(text))).toBe(form);
});

describe("proofs", () => {
  test.each([
    ["n % 4", 0, 3],
    ["n - min(n, 3)", 0, D.MAX_SIZE - 3],
    ["(n + 1)//2 - n//2", 0, 1],
    ["a*b", 0, Infinity],
  ])("%s lies in [%d, %d]", (text, low, high) => {
    expect(D.bounds(D.parse(text))).toEqual([low, high]);
  });

  test.each([
    ["(n + 1)//2", "n"],
    ["n//3", "n//2"],
    ["min(a//2, b)", "min(a, b)"],
    ["max(n - 3, 0)", "n"],
    ["b*(n//2)", "b*n"],
    ["a//b", "a"],
  ])("%s <= %s, and not the reverse", (a, b) => {
    expect([D.knownAtMost(D.parse(a), D.parse(b)), D.knownAtMost(D.parse(b), D.parse(a))]).toEqual([true, false]);
  });

  test("dims differ by bounds or by divisibility", () => {
    expect(D.knownDifferent(n, -1)).toBe(true);
    expect(D.knownDifferent(D.parse("2*n"), D.parse("4*m + 1"))).toBe(true);
    expect(D.knownDifferent(D.parse("n//2"), D.parse("n + 1"))).toBe(true);
    expect(D.knownDifferent(n, m)).toBe(false);
    expect(D.knownDifferent(D.fresh("value"), -1)).toBe(false);
  });

  test("comparisons fold where bounds decide them", () => {
    expect([D.isEqual(n, -1), D.isEqual(n, D.symbol("n")), D.isLess(n, 0), D.isLess(n, D.add(n, 1))]).toEqual([
      0, 1, 0, 1,
    ]);
    expect(D.bounds(D.isEqual(n, m))).toEqual([0, 1]);
    expect(D.format(D.truncDiv(n, 2))).toBe("n//2");
    expect(D.format(D.clamp(-1, 0, n))).toBe("0");
  });
});

test("exactDiv divides by sums", () => {
  expect(D.format(D.exactDiv(D.parse("3*b*(H//2)*(W + 1)"), D.parse("(H//2)*(W + 1)")))).toBe("3*b");
  expect(D.exactDiv(D.parse("n*m + 1"), n)).toBeUndefined();
});

test("fresh symbols are distinct, and keep their order of creation", () => {
  const symbols = Array.from({ length: 120 }, () => D.fresh("data"));
  expect(D.symbolsOf(D.sum(symbols.toReversed()))).toEqual(symbols.map(D.asSymbol));
  expect(D.asSymbol(D.add(n, 1))).toBeUndefined();
});

test("structureOf shows terms and atoms", () => {
  expect(D.structureOf(D.parse("3*m*(n//2) + 1"))).toMatchObject([
    {
      coefficient: 3,
      atoms: [
        { kind: "symbol", symbol: { key: "m" } },
        { kind: "floorDiv", args: [n, 2] },
      ],
    },
    { coefficient: 1, atoms: [] },
  ]);
});

test.each(["n + unbound", "n//zero", "n % zero", "broadcast(n, m)", "min(unbound, 0*n + 1)", "m*m*m"])(
  "%s has no value",
  (text) => {
    const values = new Map(Object.entries({ n: 2, m: 2 ** 20, zero: 0 }));
    expect(D.evaluate(D.parse(text), values)).toBeNaN();
  },
);

test("a result that no dim can hold is a DimOverflow", () => {
  expect(() => D.mul(n, 2 ** 30, 2 ** 30)).toThrow(D.DimOverflow);
  expect(() => D.add(Number.MAX_SAFE_INTEGER, 1)).toThrow(D.DimOverflow);
  expect(() => D.floorDiv(n, 0)).toThrow(D.DimOverflow);
  expect(() => D.product(Array.from({ length: 12 }, () => D.add(D.fresh("data"), 1)))).toThrow(D.DimOverflow);
});
