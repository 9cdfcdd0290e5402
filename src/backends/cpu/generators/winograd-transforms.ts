/** The matrices of Winograd's convolution, and the routines that apply them to vectors of channels. */
import { range } from "../../../tensor/shape.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { routine } from "../ir/routine.ts";
import type { IrOperand, IrValue } from "../ir/value.ts";
import { floats } from "../loops/math.ts";
import { Pointer } from "../loops/pointer.ts";

type Matrix = number[][];

/**
 * The interpolation points for each side of the output patch. Points just above and below ±1 round less than the usual
 * ±1 and ±2.
 */
const POINTS = { 2: [0, 1, -1], 4: [0, 0.625, -0.625, 1.5, -1.5] };
export type OutputSide = keyof typeof POINTS;

/** The coefficients of Π (x - root), lowest first. */
function polynomial([root, ...others]: readonly number[]): number[] {
  if (root === undefined) return [1];
  const rest = polynomial(others);
  return [0, ...rest].map((lower, i) => lower - root * (rest[i] ?? 0));
}

/** Toom-Cook interpolation at some points and at infinity: Bᵀ, G and Aᵀ. */
export function transformsFor(side: OutputSide): Record<"input" | "weight" | "output", Matrix> {
  const points = POINTS[side];
  const others = (point: number) => points.filter((other) => other !== point);
  const scale = (point: number) => others(point).reduce((all, other) => all * (point - other), 1);
  return {
    input: [...points.map((point) => [...polynomial(others(point)), 0]), polynomial(points)],
    weight: [...points.map((point) => range(3).map((power) => point ** power / scale(point))), [0, 0, 1]],
    output: range(side).map((power) => [...points.map((point) => point ** power), Number(power === side - 1)]),
  };
}

export const identity = (n: number): Matrix => range(n).map((i) => range(n).map((j) => Number(i === j)));

const floatsAt = (address: IrValue) => new Pointer("float32", address);

/** Σ factor * value, without the terms whose factor is 0. */
function weightedSum(factors: readonly number[], values: readonly IrValue[]): IrValue {
  const terms = range(factors.length).filter((j) => factors[j] !== 0);
  const first = terms.find((j) => factors[j] === 1) ?? terms[0];
  const add = (sum: IrValue, j: number) => {
    if (Math.abs(factors[j]) !== 1) return values[j].fma(factors[j], sum);
    return factors[j] > 0 ? sum.add(values[j]) : sum.sub(values[j]);
  };
  return terms
    .filter((j) => j !== first)
    .reduce(add, factors[first] === 1 ? values[first] : values[first].mul(factors[first]));
}

function emitCombination(
  k: KernelBuilder,
  matrix: Matrix,
  sources: readonly Pointer[],
  to: Pointer,
  stride: IrValue,
  count: IrValue,
): void {
  k.for(0, count, k.target.lanes, (i) => {
    const values = matrix[0].map((_, j) => k.let(sources[j].plus(i).load("vf32")));
    for (const [row, factors] of matrix.entries())
      to.plus(i.add(stride.mul(row))).store(k, weightedSum(factors, values));
  });
}

function emitEnergies(k: KernelBuilder, sources: readonly Pointer[], to: Pointer, count: IrValue): void {
  const totals = sources.map(() => k.variable(floats(0)));
  k.for(0, count, k.target.lanes, (i) => {
    for (const [j, total] of totals.entries()) {
      const value = k.let(sources[j].plus(i).load("vf32"));
      k.set(total, value.fma(value, total));
    }
  });
  for (const [j, total] of totals.entries()) to.plus(j * k.target.lanes).store(k, total);
}

const combination = routine(["from", "fromStride", "to", "toStride", "count"], (k, given, matrix: Matrix) => {
  const sources = matrix[0].map((_, j) => floatsAt(given.from).plus(given.fromStride.mul(j)).pin(k));
  emitCombination(k, matrix, sources, floatsAt(given.to), given.toStride, given.count);
});

/** Evenly spaced runs of floats. */
export type Runs = readonly [first: Pointer, stride: IrOperand];

/** to[i] = Σ matrix[i][j] * from[j], on runs of `count` floats, a whole number of vectors. It may work in place. */
export function combine(
  k: KernelBuilder,
  matrix: Matrix,
  [from, fromStride]: Runs,
  [to, toStride]: Runs,
  count: IrOperand,
): void {
  combination(k, { from: from.address, fromStride, to: to.address, toStride, count }, matrix);
}

/**
 * Combines the pixels along each row of a square patch of an image, which has `zeros` outside, into [y, x, channel].
 * `energies` gets a vector for each pixel, whose lanes add up to the sum of the squares of its channels.
 */
export const combinePatchRows = routine(
  ["image", "top", "left", "ySize", "xSize", "yStride", "xStride", "channels", "zeros", "to", "energies"],
  (k, { image, top, left, ySize, xSize, yStride, xStride, channels, zeros, to, energies }, matrix: Matrix) => {
    const n = matrix.length;
    const isInside = (place: IrValue, size: IrValue) => place.lt(size).and(k.size(0).le(place));
    k.for(0, n, 1, (i) => {
      const y = k.let(top.add(i));
      const row = floatsAt(image).plus(y.mul(yStride)).pin(k);
      const extent = k.let(isInside(y, ySize).select(xSize, 0));
      const sources = range(n).map((j) => {
        const x = left.add(j);
        return floatsAt(k.let(isInside(x, extent).select(row.plus(x.mul(xStride)).address, zeros)));
      });
      emitCombination(k, matrix, sources, floatsAt(to).plus(i.mul(n).mul(channels)).pin(k), channels, channels);
      emitEnergies(
        k,
        sources,
        floatsAt(energies)
          .plus(i.mul(n * k.target.lanes))
          .pin(k),
        channels,
      );
    });
  },
);
