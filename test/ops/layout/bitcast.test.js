import { expect, test } from "vitest";
import { DTYPES } from "../../../src/tensor/dtype.ts";
import { runAsText, tensor } from "../literals.js";

const bitCast = (value, from, to) =>
  runAsText("BitCast", [tensor([value], from)], { to: DTYPES[to].code }, { opset: 26 });

test.each([
  [1, "float32", "int32", 0x3f800000],
  [0x3c00, "uint16", "float16", 1],
  [-1, "int4", "uint4", 15],
])("the bits of %d in %s, as %s", (value, from, to, expected) => {
  expect(bitCast(value, from, to)).toBe(`[${expected}]`);
});

test("the widths must agree", () => {
  expect(() => bitCast(1, "float32", "int64")).toThrow("float32 has 32 bits, but int64 has 64");
});
