import { expect, test } from "vitest";
import { compileMatcher } from "../../../src/ops/text/regex.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { parsed, runAsText, tensor } from "../literals.js";

const texts = (json) => parsed(json, "string");

test("StringConcat broadcasts", () => {
  expect(runAsText("StringConcat", [texts('[["a"],["b"]]'), texts('["x",""]')])).toBe('[["ax","a"],["bx","b"]]');
});

test.each([
  ['["a,,b",""]', { delimiter: "," }, '[["a","","b"],["","",""]] [3,0]'],
  ['"a--b--c"', { delimiter: "--", maxsplit: 1 }, '["a","b--c"] 2'],
  ['[" a \\t b  c "]', { maxsplit: 1 }, '[["a","b  c"]] [2]'],
  ["[]", {}, "[] []"],
])("StringSplit of %s with %j", (x, parameters, expected) => {
  expect(runAsText("StringSplit", [texts(x)], parameters, { outputs: 2 })).toBe(expected);
});

test.each([
  ['["The","Straße"]', { stopwords: ["the"], case_change_action: "UPPER" }, '["STRAßE"]'],
  ['["The","the"]', { stopwords: ["the"], is_case_sensitive: 1 }, '["The"]'],
  ['[["a","A"]]', { stopwords: ["a"] }, '[[""]]'],
  ['["ÉA"]', { case_change_action: "LOWER", locale: "C" }, '["Éa"]'],
])("StringNormalizer of %s with %j", (x, parameters, expected) => {
  expect(runAsText("StringNormalizer", [texts(x)], parameters)).toBe(expected);
});

const matches = (pattern, ...list) => runAsText("RegexFullMatch", [tensor(list)], { pattern });

test.each([
  ["a|bc", "bc", "abc"],
  ["(ab){2,3}?", "ababab", "ab"],
  ["a{,2}", "a{,2}", "aa"],
  ["(a*)*b?", "", "bb"],
  ["a(?i)b|c", "C", "AB"],
  ["(?i:a)(?P<name>b)", "Ab", "AB"],
  ["..", "\r😀", "a\n"],
  ["(?s).\\z", "\n", ""],
  ["(?m)a$\\s^b", "a\nb", "a b"],
  ["\\s", " ", "\u00a0"],
  ["a\\b.", "aé", "ab"],
  ["[]a-]+", "]-a", "b"],
  ["[^[:^alpha:]x]", "a", "x"],
  ["\\p{Greek}\\PL\\p{^Lu}", "α1a", "α1A"],
  ["\\Qa.\\E+\\x{1F600}\\101\\-", "a..😀A-", "ab😀A-"],
  ["(a+)+b", "aab", "a".repeat(200)],
])("the pattern %s", (pattern, yes, no) => {
  expect(matches(pattern, yes, no)).toBe("[1,0]");
});

test.each([
  "(a)\\1",
  "(?=a)",
  "a**",
  "*",
  "(a",
  "a)",
  "[a",
  "[b-a]",
  "a{1001}",
  "\\p{Elvish}",
  "\\C",
  "a\\",
  "(a{999}){999}",
])("the pattern %s is refused", (pattern) => expect(() => matches(pattern, "a")).toThrow("the pattern"));

test.each([
  ["(a", "InvalidModelError"],
  ["(?<=a)b", "InvalidModelError"],
  ["\\C", "UnsupportedError"],
  ["(?P<é>a)", "UnsupportedError"],
  ["(?P<n>a)(?P<n>b)", "UnsupportedError"],
  ["a{1000}".repeat(101), "UnsupportedError"],
])("a pattern is invalid only if RE2 itself refuses it: %#", (pattern, name) => {
  expect(() => compileMatcher(pattern)).toThrow(expect.objectContaining({ name }));
});

const POOL = { pool_int64s: [1, 2, 1, 2, 1, 1], ngram_counts: [0, 2], ngram_indexes: [3, 2, 1, 0] };
const GRAMS = { ...POOL, mode: "TF", min_gram_length: 1, max_gram_length: 2, max_skip_count: 0 };

test.each([
  [{}, "[[0,1,1,2],[1,0,1,2]]"],
  [{ max_skip_count: 9 }, "[[1,1,1,2],[1,0,1,2]]"],
  [{ min_gram_length: 2 }, "[[0,1,0,0],[1,0,0,0]]"],
  [{ mode: "IDF", weights: [2, 3, 4, 5] }, "[[0,3,4,5],[2,0,4,5]]"],
  [{ mode: "TFIDF", weights: [2, 3, 4, 5] }, "[[0,3,4,10],[2,0,4,10]]"],
])("TfIdfVectorizer with %j", (more, expected) => {
  expect(runAsText("TfIdfVectorizer", [parsed("[[1,2,1],[2,1,1]]", "int32")], { ...GRAMS, ...more })).toBe(expected);
});

test("TfIdfVectorizer counts nothing in an empty row, and refuses a pool that does not divide", () => {
  const empty = Tensor.zeros([1, 0], "int64");
  expect(runAsText("TfIdfVectorizer", [empty], GRAMS)).toBe("[[0,0,0,0]]");
  expect(() => runAsText("TfIdfVectorizer", [empty], { ...GRAMS, ngram_counts: [0, 1] })).toThrow("2-grams");
});
