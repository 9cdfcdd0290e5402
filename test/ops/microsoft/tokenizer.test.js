import { expect, test } from "vitest";
import { listOf, tensor } from "../literals.js";
import { run } from "./run.js";

const tokens = (texts, attributes) =>
  listOf(run("Tokenizer", [tensor(texts, "string")], { mark: 0, mincharnum: 1, pad_value: "#", ...attributes })[0]);

test.each([
  [
    "words, padded",
    ["a cat, sat", "é1"],
    { tokenexp: "[a-z0-9]+" },
    [
      ["a", "cat", "sat"],
      ["1", "#", "#"],
    ],
  ],
  ["the longest alternative", ["abab"], { tokenexp: "a|ab" }, [["ab", "ab"]]],
  ["the leftmost match, though another ends sooner", ["abcd"], { tokenexp: "abcd|bc" }, [["abcd"]]],
  ["words between boundaries", ["a be see"], { tokenexp: "\\b\\w\\w+\\b" }, [["be", "see"]]],
  ["tokens of enough characters", ["😀 😀😀"], { tokenexp: "\\S*", mincharnum: 2 }, [["😀😀"]]],
  ["no half of a character after an empty separator", ["😀ab"], { separators: ["^"] }, [["ab"]]],
  ["what each separator leaves", [["a b;;c d"]], { separators: [" ", ";+"] }, [[["a", "b", "c", "d"]]]],
  [
    "characters, marked",
    ["ab", ""],
    { separators: [""], mark: 1 },
    [
      ["\x02", "a", "b", "\x03"],
      ["\x02", "\x03", "#", "#"],
    ],
  ],
  ["no marks where there is no token", ["?"], { tokenexp: "a", mark: 1 }, [[]]],
])("Tokenizer gives %s", (_, texts, attributes, expected) => {
  expect(tokens(texts, attributes)).toEqual(expected);
});

test.each([
  ["either tokenexp or separators", ["a"], {}],
  ["either tokenexp or separators", ["a"], { tokenexp: "a", separators: [" "] }],
  ["mincharnum cannot be 2", ["a"], { tokenexp: ".", mincharnum: 2 }],
  ["holds no text", [], { tokenexp: "a" }],
])("Tokenizer refuses with %s", (message, texts, attributes) => {
  expect(() => tokens(texts, attributes)).toThrow(message);
});
