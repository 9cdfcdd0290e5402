import { describe, expect, test } from "vitest";
import { parseFact, parseNames, parseSizes, splitFact } from "../../bin/specs.ts";
import { Fact } from "../../src/graph/fact.ts";

describe("--input-fact", () => {
  const parse = (text) => Fact.format(parseFact(...splitFact(text), Fact.tensor("uint8", ["n", 5])));

  test.each([
    ["x=1,3,H,W,f32", "float32[1, 3, H, W]"],
    ["x=1, 3, H, W, float32", "float32[1, 3, H, W]"],
    ["x=bfloat16[batch, 0]", "bfloat16[batch, 0]"],
    ["x=[2,3],FP16", "float16[2, 3]"],
    ["x=2,i64", "int64[2]"],
    ["x=?,-1", "uint8[x_0, x_1]"],
    ["x=2,stride", "uint8[2, stride]"],
    ["x=bool", "bool[n, 5]"],
    ["x=f64[]", "float64[]"],
    ["x=`a,b=c`,bf16", "bfloat16[`a,b=c`]"],
    ["a=b,c=?", "uint8[`a=b,c_0`]"],
  ])("%s", (text, fact) => expect(parse(text)).toBe(fact));

  test.each([
    ["x", "write NAME=SIZES,TYPE"],
    ["x=", "write NAME=SIZES,TYPE"],
    ["x=1,3,flaot32", 'did you mean "float32"?'],
    ["x=1,3,f31", '"f31" is not a type'],
    ["x=real[3]", '"real" is not a type'],
    ["x=1x3x8", 'axis 0 is "1x3x8"'],
    ["x=1,,3", 'axis 1 is ""'],
    ["x=2*n", 'axis 0 is "2*n"'],
    ["x=-2", "from 0 to"],
    ["x=99999999999", "from 0 to"],
  ])("refuses %s", (text, message) => expect(() => parse(text)).toThrow(message));
});

describe("--set", () => {
  const parse = (text) => Object.fromEntries(parseSizes(text, new Set(["batch", "a=b,c"])));

  test.each([
    ["batch=1", { batch: 1 }],
    ["batch = 0, seq = 8", { batch: 0, seq: 8 }],
    ["a=b,c=3,batch=2", { "a=b,c": 3, batch: 2 }],
    ["past + 1=4", { "past + 1": 4 }],
    ["`past + 1`=4", { "past + 1": 4 }],
  ])("%s", (text, sizes) => expect(parse(text)).toEqual(sizes));

  test.each(["batch", "batch=", "batch=-1", "batch=1.5", "batch=n", "batch=1,seq", "batch=x,seq=2"])(
    "refuses %s",
    (text) => expect(() => parse(text)).toThrow("whole number"),
  );
});

test("a list of names splits where the model's names allow", () => {
  const parse = (text) => parseNames("--outputs", text, new Set(["a", "b", "a,b", "logits"]));
  expect(parse("b, a")).toEqual(["b", "a"]);
  expect(parse("logits,a,b")).toEqual(["logits", "a,b"]);
  expect(() => parse("a,logist")).toThrow('no tensor or node named "logist"; did you mean "logits"?');
});
