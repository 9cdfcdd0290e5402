/**
 * Finds the outputs that Winograd's method cannot be trusted with. Its rounding error follows the whole patch of inputs,
 * whereas that of a plain sum follows the output's own 3 by 3 window, and is 0 for whole numbers.
 */

import type { View } from "../../../plan/buffers.ts";
import { range, sizeOf } from "../../../tensor/shape.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { routine } from "../ir/routine.ts";
import { apply, constant, type IrOperand, type IrValue, lift } from "../ir/value.ts";
import { estimate } from "../loops/axes.ts";
import { anyLane, sumsOfEach } from "../loops/lanes.ts";
import { floats } from "../loops/math.ts";
import { Pointer } from "../loops/pointer.ts";
import type { LaunchSize } from "../schedule.ts";

/** The least share of its patch's energy, which is the sum of squares, that a window must hold. It is 1/4 on even data. */
const LEAST_SHARE = 2 ** -8;

/**
 * An output this small, relative to the norm of the sums from which it is computed, may be only their rounding error.
 */
const NOISE = 2 ** -18;

/** Weights that are all multiples of this were written by hand, to count or to take differences, and are not trained. */
const HAND_WRITTEN_STEP = 2 ** -8;

const floatsAt = (address: IrValue) => new Pointer("float32", address);
const sum = (values: readonly IrValue[]) => values.reduce((a, b) => a.add(b));

/** Writes 1 to `flag` if some of the dense `weights` is no multiple of `HAND_WRITTEN_STEP`, and otherwise 0. */
export function emitIsTrained(k: KernelBuilder, { weights, flag }: { weights: View; flag: View }): LaunchSize {
  const first = Pointer.to(k, "read", weights);
  const found = k.variable(constant(0, "vbool"));
  k.for(0, sizeOf(weights.shape.map(estimate)), k.target.lanes, (i) => {
    const steps = k.let(
      first
        .plus(i)
        .load("vf32")
        .mul(1 / HAND_WRITTEN_STEP),
    );
    k.set(found, found.or(apply("floor", steps).ne(steps)));
  });
  Pointer.to(k, "write", flag).store(k, anyLane(k, found).select(constant(1, "i32"), 0));
  return { tasks: 1 };
}

/** The floats that `windowMargins` writes: one for each output of the largest patch, and a whole number of vectors. */
export const MARGINS = 16;

/**
 * From a vector of partial energies for each pixel of a patch, writes a float for each of its outputs, row by row: by
 * how much the energy of the output's window exceeds the least that it must have.
 */
export const windowMargins = routine(["energies", "margins"], (k, { energies, margins }, side: number) => {
  const { lanes } = k.target;
  const n = side + 2;
  const pixels = range(n).map((y) =>
    range(n).map((x) =>
      floatsAt(energies)
        .plus((y * n + x) * lanes)
        .load("vf32"),
    ),
  );
  const least = k.let(sum(pixels.map(sum)).mul(LEAST_SHARE));
  const triples = pixels.map((row) => range(side).map((x) => k.let(sum(row.slice(x, x + 3)))));
  const windows = range(side).flatMap((y) =>
    range(side).map((x) => k.let(sum(triples.slice(y, y + 3).map((row) => row[x])).sub(least))),
  );
  for (let first = 0; first < windows.length; first += lanes) {
    const group = range(lanes).map((lane) => windows[(first + lane) % windows.length]);
    floatsAt(margins).plus(first).store(k, sumsOfEach(k, group));
  }
});

/** For each of `count` output channels, writes the square of the noise in a patch's sums, whose n² cells lie `stride` apart. */
export const measureNoise = routine(["sums", "stride", "count", "noise"], (k, given, n: number) => {
  k.for(0, given.count, k.target.lanes, (column) => {
    const totals = range(n).map(() => k.variable(floats(0)));
    const cell = k.variable(floatsAt(given.sums).plus(column).address);
    for (let i = 0; i < n * n; i++) {
      const value = k.let(floatsAt(cell).load("vf32"));
      k.set(totals[i % n], value.fma(value, totals[i % n]));
      k.set(cell, floatsAt(cell).plus(given.stride).address);
    }
    floatsAt(given.noise)
      .plus(column)
      .store(k, sum(totals).mul(NOISE ** 2));
  });
});

/** A patch of outputs, and what has been measured of it. Pixels lie `width` floats apart, in rows of `side` + 2. */
export interface MeasuredPatch {
  readonly side: number;
  readonly width: number;
  readonly outputs: Pointer;
  /** How many pixels of each row are inside the image. */
  readonly pixels: IrValue;
  readonly margins: Pointer;
  readonly noise: Pointer;
}

type Range = readonly [from: IrOperand, to: IrOperand];

/**
 * Whether some output in these rows and channels is doubtful: its window has too little of the energy of the patch, or
 * its value may be only rounding error. A NaN or an infinity anywhere in the patch fails the same comparisons.
 */
export function isDoubtful(k: KernelBuilder, patch: MeasuredPatch, rows: Range, channels: Range): IrValue {
  const { side, width, outputs, margins, noise } = patch;
  const places = range(side).map((x) => k.let(patch.pixels.sub(1).min(x)));
  const isLoud = k.variable(constant(1, "bool"));
  const isClear = k.variable(constant(1, "vbool"));
  k.for(...rows, 1, (y) => {
    for (const x of places) k.set(isLoud, isLoud.and(lift(0, "f32").le(margins.plus(y.mul(side).add(x)).load("f32"))));
    const pixels = places.map((x) =>
      outputs
        .plus(
          y
            .mul(side + 2)
            .add(x)
            .mul(width),
        )
        .pin(k),
    );
    k.for(...channels, k.target.lanes, (channel) => {
      const limit = k.let(apply("neg", noise.plus(channel).load("vf32")));
      const values = pixels.map((pixel) => k.let(pixel.plus(channel).load("vf32")));
      k.set(
        isClear,
        values.reduce((all, value) => all.and(floats(0).le(value.fma(value, limit))), isClear),
      );
    });
  });
  return apply("xor", isLoud, 1).or(anyLane(k, apply("xor", isClear, 1)));
}
