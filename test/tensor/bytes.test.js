import fc from "fast-check";
import { expect, test } from "vitest";
import { tensorFromBytes, tensorToBytes } from "../../src/tensor/bytes.ts";
import { byteLengthOf, DTYPES } from "../../src/tensor/dtype.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { assertClose } from "../support/close.js";
import { tensors } from "../support/tensors.js";

test.each([
  ["float32", [1], [0, 0, 0x80, 0x3f]],
  ["float16", [1, -2], [0, 0x3c, 0, 0xc0]],
  ["int64", [-2n], [0xfe, 255, 255, 255, 255, 255, 255, 255]],
  ["int4", [1, -1, -8], [0xf1, 0x08]],
  ["int2", [1, -2, -1, 0, 1], [0b00111001, 1]],
  ["float4_e2m1fn", [1, -6], [0xf2]],
])("%s %s has ONNX's raw bytes", (dtype, values, bytes) => {
  expect([...tensorToBytes(Tensor.from(values, [values.length], dtype))]).toEqual(bytes);
  expect([...tensorFromBytes(dtype, [values.length], Uint8Array.from(bytes)).data]).toEqual(values);
});

test.each(Object.keys(DTYPES).filter((dtype) => DTYPES[dtype].storage))("%s survives bytes at any address", (dtype) => {
  fc.assert(
    fc.property(tensors({ dtype, maxRank: 3 }), fc.nat(8), (tensor, shift) => {
      const bytes = tensorToBytes(tensor);
      expect(bytes.length).toBe(byteLengthOf(dtype, tensor.size));
      const shifted = Buffer.concat([new Uint8Array(shift), bytes]).subarray(shift);
      assertClose(tensorFromBytes(dtype, tensor.shape, shifted), tensor, { rtol: 0, atol: 0 });
    }),
  );
});

test("any byte but 0 is true", () => {
  expect([...tensorFromBytes("bool", [3], Uint8Array.of(0, 1, 255)).data]).toEqual([0, 1, 1]);
});

test.each(["float32", "float16", "int4"])(
  "too few bytes for %s are refused, not padded from nearby memory",
  (dtype) => {
    const bytes = new Uint8Array(64).subarray(0, byteLengthOf(dtype, 4) - 1);
    expect(() => tensorFromBytes(dtype, [4], bytes)).toThrow(`${dtype}[4] needs`);
  },
);
