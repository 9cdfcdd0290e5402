import fc from "fast-check";
import { expect, test } from "vitest";
import * as D from "../../src/dims/index.ts";
import { InputError } from "../../src/errors.ts";

test.each([
  ["batch_size", "batch_size"],
  ["past + 1", "`past + 1`"],
  ["lambda", "`lambda`"],
  ["None", "`None`"],
  ["min", "`min`"],
  ["3", "`3`"],
  ["größe", "`größe`"],
  ["a`b\n", "`a\\u0060b\\u000a`"],
])("the name %j is written %s", (name, text) => {
  expect(D.format(D.symbol(name))).toBe(text);
});

test("any name survives format and parse", () => {
  const awkward = fc.string({ unit: fc.constantFrom("`", "\\", "u0060", "\0", "\n", "?", "1", "\ud800", "a") });
  fc.assert(
    fc.property(fc.oneof(awkward, fc.string({ unit: "binary" })), (name) => {
      expect(D.asSymbol(D.parse(D.format(D.symbol(name)))).name).toBe(name);
    }),
  );
});

test("no name passes for another dim", () => {
  const fresh = D.fresh("data");
  const { key, name } = D.asSymbol(fresh);
  expect(D.format(fresh)).toMatch(/^`\?\d+`$/);
  expect(D.format(D.symbol(name))).not.toBe(D.format(fresh));
  expect(D.asSymbol(D.symbol(key)).key).not.toBe(key);
  for (const d of [3, fresh, D.parse("a + 1"), D.parse("min(a, b)"), D.symbol("a b")]) {
    expect(D.keyOf(D.symbol(D.keyOf(d)))).not.toBe(D.keyOf(d));
  }
});

test.each([
  ["-7//2", -4],
  ["-(7//2)", -3],
  ["2*7//4 % 2", 1],
  [" 1 - 2\t- 3 ", -4],
  ["7 % -2", -1],
])("%j is %d, as in Python", (text, value) => {
  expect(D.parse(text)).toBe(value);
});

test("a shape is a list", () => {
  expect(D.formatShape([D.symbol("batch"), 3])).toBe("[batch, 3]");
});

test.each([
  ["", "the text ends"],
  ["n / 2", 'found "/"'],
  ["1.5", 'found "."'],
  ["(n", 'expected ")"'],
  ["`n", 'found "`"'],
  ["batch size", "backticks"],
  ["floor(n)", "not a function"],
  ["n//0", "divided by 0"],
  ["99999999999999999999", "2^53"],
  ["(".repeat(600), "nested"],
])("bad text %# is refused with its cause", (text, cause) => {
  expect(() => D.parse(text)).toThrow(InputError);
  expect(() => D.parse(text)).toThrow(cause);
});
