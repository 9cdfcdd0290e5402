import fc from "fast-check";
import { expect, test } from "vitest";
import { InputError } from "../../src/errors.ts";
import { forEachIndex, range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { tensors } from "../support/tensors.js";

const matrix = Tensor.from(range(6), [2, 3]);

test.each([
  ["transpose", matrix.transpose([1, 0]), [3, 2], [0, 3, 1, 4, 2, 5]],
  ["slice of rows", matrix.slice(0, 1, 1), [1, 3], [3, 4, 5]],
  ["backward slice", matrix.slice(1, 2, 2, -2), [2, 2], [2, 0, 5, 3]],
  ["empty slice", matrix.slice(1, -1, 0, -1), [2, 0], []],
  ["broadcast", matrix.slice(1, 1, 1).broadcastTo([2, 2, 2]), [2, 2, 2], [1, 1, 4, 4, 1, 1, 4, 4]],
  ["reshape of a view", matrix.transpose([1, 0]).reshape([6]), [6], [0, 3, 1, 4, 2, 5]],
  ["cast of a view", matrix.slice(1, 2, 1).cast("int64"), [2, 1], [2n, 5n]],
  ["slice of strings", Tensor.from(["a", "b", "c"]).slice(0, 1, 2), [2], ["b", "c"]],
])("%s", (_, view, shape, values) => {
  expect([view.shape, [...view.data]]).toEqual([shape, values]);
});

test("data and copy list the elements in row-major order, whatever the strides", () => {
  fc.assert(
    fc.property(tensors(), (tensor) => {
      const elements = [];
      forEachIndex(tensor.shape, (index) => elements.push(tensor.get(...index)));
      expect([...tensor.data]).toEqual(elements);
      expect([...tensor.copy().storage]).toEqual(elements);
      expect(tensor.copy().storage.buffer).not.toBe(tensor.storage.buffer);
    }),
  );
});

test.each([
  [[1.5], "float32"],
  [[1n], "int64"],
  [[true], "bool"],
  [["a"], "string"],
  [new Uint8Array(1), "uint8"],
  [new Uint8ClampedArray(1), "uint8"],
  [new Int8Array(1), "int8"],
  [new Float64Array(1), "float64"],
])("%o is %s", (values, dtype) => {
  expect(Tensor.from(values).dtype).toBe(dtype);
});

test("shapes that do not fit are refused", () => {
  expect(() => Tensor.from([1, 2], [3])).toThrow(InputError);
  expect(() => Tensor.from([1, 2], [-1, -2])).toThrow(InputError);
  expect(() => matrix.reshape([4])).toThrow(InputError);
  expect(() => matrix.broadcastTo([2, 6])).toThrow(InputError);
});
