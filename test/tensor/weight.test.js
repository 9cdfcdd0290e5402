import { expect, test, vi } from "vitest";
import { tensorToBytes } from "../../src/tensor/bytes.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { Weight } from "../../src/tensor/weight.ts";

function stored(tensor) {
  const bytes = tensorToBytes(tensor);
  const source = vi.fn((offset, length) => bytes.subarray(offset, offset + length));
  return { weight: Weight.ofBytes(tensor.dtype, tensor.shape, source), source };
}

test("a stored weight reads only what is asked for", () => {
  const { weight, source } = stored(Tensor.from([1, 2, 3, 4], [4], "int16"));
  const square = weight.reshape([2, 2]);
  expect([...square.read(2, 4)]).toEqual([2, 0, 3, 0]);
  expect(source).toHaveBeenCalledExactlyOnceWith(2, 4, undefined);
  expect(square.tensor().get(1, 0)).toBe(3);
});

test.each([
  [4, 1],
  [5000, 2],
])("a recipe of %d elements runs %d times for two uses", (size, runs) => {
  const recipe = vi.fn(() => Tensor.zeros([size]));
  const weight = Weight.ofRecipe("float32", [size], recipe);
  expect([weight.tensor().size, weight.read().length]).toEqual([size, 4 * size]);
  expect(recipe).toHaveBeenCalledTimes(runs);
});

test("equality is bit for bit", () => {
  const of = (...args) => Weight.of(Tensor.from(...args));
  expect(of([NaN, 1]).equals(stored(Tensor.from([NaN, 1])).weight)).toBe(true);
  expect(of([0]).equals(of([-0]))).toBe(false);
  expect(of([0]).equals(of([0], [1], "int32"))).toBe(false);
  expect(of([0]).equals(of([0], []))).toBe(false);
  expect([of(["a"]).equals(of(["a"])), of(["a"]).equals(of(["b"]))]).toEqual([true, false]);
});

test("large weights that differ only at the end are not equal", () => {
  const zeros = Tensor.zeros([300_000]);
  const other = Tensor.from(zeros.data.with(-1, 1));
  expect(stored(zeros).weight.equals(stored(zeros).weight)).toBe(true);
  expect(stored(zeros).weight.equals(stored(other).weight)).toBe(false);
});

test("a stored weight comes in chunks, and a computed one whole", () => {
  const tensor = Tensor.from([1, 2, 3, 4, 5], [5], "uint8");
  const chunksOf = (weight) => Array.from(weight.chunks(2), (chunk) => [...chunk]);
  expect(chunksOf(stored(tensor).weight)).toEqual([[1, 2], [3, 4], [5]]);
  expect(chunksOf(Weight.of(tensor))).toEqual([[1, 2, 3, 4, 5]]);
});
