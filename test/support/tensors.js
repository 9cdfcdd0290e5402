/** fast-check generators for shapes and tensors. Strides are permuted, so no code may assume contiguous data. */
import fc from "fast-check";
import { integerRange, isFloat } from "../../src/tensor/dtype.ts";
import { range, sizeOf } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";

export const shapes = ({ minRank = 0, maxRank = 4, minSize = 0, maxSize = 5 } = {}) =>
  fc.array(fc.integer({ min: minSize, max: maxSize }), { minLength: minRank, maxLength: maxRank });

export const permutations = (rank) => fc.shuffledSubarray(range(rank), { minLength: rank });

/** Values spread evenly over [low, high), the same for the same seed. */
export function seededTensor(shape, { seed = 1, dtype = "float32", low = -2, high = 2 } = {}) {
  let state = Math.imul(seed, 0x9e3779b1);
  const next = () => {
    state = (Math.imul(state, 1664525) + 1013904223) | 0;
    return (Math.imul(state ^ (state >>> 15), 0x85ebca6b) >>> 0) / 2 ** 32;
  };
  const from = isFloat(dtype) ? low : Math.max(low, Number(integerRange(dtype)[0]));
  const values = Array.from({ length: sizeOf(shape) }, () => from + next() * (high - from));
  return Tensor.from(isFloat(dtype) ? values : values.map(Math.floor), shape, dtype);
}

/** The same values, stored with their axes in the order `perm`. */
export function withStrides(tensor, perm) {
  const inverse = perm.map((_, axis) => perm.indexOf(axis));
  return tensor.transpose(perm).copy().transpose(inverse);
}

export const tensorsOf = (shape, options = {}) =>
  fc
    .tuple(fc.nat(), permutations(shape.length))
    .map(([seed, perm]) => withStrides(seededTensor(shape, { ...options, seed }), perm));

export const tensors = (options = {}) => shapes(options).chain((shape) => tensorsOf(shape, options));

export const indicesInto = (shape) => fc.tuple(...shape.map((extent) => fc.nat(extent - 1)));

export const tensorsOfOneShape = (count, options = {}) =>
  shapes(options).chain((shape) => fc.tuple(...range(count).map(() => tensorsOf(shape, options))));

/** A shape that broadcasts to `shape`: leading axes dropped, and others set to 1. */
export const shapesBroadcastingTo = (shape) =>
  fc
    .tuple(fc.nat(shape.length), ...shape.map((extent) => fc.constantFrom(extent, extent, 1)))
    .map(([dropped, ...extents]) => extents.slice(dropped));

/** Operands that MatMul accepts, with batch axes that broadcast. */
export const matMulPairs = ({ minSize = 0, maxSize = 9, ...options } = {}) =>
  fc
    .tuple(shapes({ maxRank: 2, minSize, maxSize: 3 }), shapes({ minRank: 3, maxRank: 3, minSize, maxSize }))
    .chain(([batch, [m, k, n]]) =>
      fc.tuple(
        shapesBroadcastingTo(batch).chain((lead) => tensorsOf([...lead, m, k], options)),
        shapesBroadcastingTo(batch).chain((lead) => tensorsOf([...lead, k, n], options)),
      ),
    );

/** int8 or uint8 values from the type's whole range. */
export const seededBytes = (shape, dtype, seed = 1) =>
  seededTensor(shape, { dtype, seed, low: -128, high: dtype === "int8" ? 128 : 256 });
