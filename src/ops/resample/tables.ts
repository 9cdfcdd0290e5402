/** A resize is separable: along each axis, a table says which inputs make each output, and with what weights. */
import type { Dim } from "../../dims/index.ts";
import type { Shape } from "../../tensor/shape.ts";
import { clamp, cubic, LINEAR } from "./filters.ts";

export const TRANSFORMS = [
  "half_pixel",
  "half_pixel_symmetric",
  "pytorch_half_pixel",
  "align_corners",
  "asymmetric",
  "tf_half_pixel_for_nn",
  "tf_crop_and_resize",
] as const;

export const ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] as const;

export interface Resize {
  readonly mode: "nearest" | "linear" | "cubic";
  readonly transform: (typeof TRANSFORMS)[number];
  /** Absent before opset 11, where enlarging rounds down and shrinking rounds up. */
  readonly rounding?: (typeof ROUNDINGS)[number];
  readonly cubicA: number;
  readonly antialias: boolean;
  readonly excludeOutside: boolean;
  /** The value of outputs that lie outside the input. */
  readonly extrapolation: number;
  /** Whether corners align with length × scale before it is rounded down, a length that opset 19 introduced. */
  readonly fractionalLength: boolean;
  readonly output: readonly Dim[];
  /** For each axis. Absent where each is the output's size over the input's. */
  readonly scales?: readonly number[];
  /** For each axis, the start and the end of the crop, as fractions. */
  readonly region?: readonly (readonly [number, number])[];
}

/** y[o] = Σ weights[o * taps + t] * x[indices[o * taps + t]]. Every index is in range. */
export interface AxisTable {
  readonly axis: number;
  /** The output's size on this axis. */
  readonly length: number;
  readonly taps: number;
  readonly indices: Int32Array;
  readonly weights: Float64Array;
  /** 1 for each output that is the extrapolation value instead. */
  readonly outside: Uint8Array;
}

interface ResizedAxis {
  readonly axis: number;
  readonly size: number;
  readonly length: number;
  readonly scale: number;
}

/** Where output `o` lies in the input. Each step is rounded by `r`. */
function coordinateOf(
  resize: Resize,
  { axis, size, length, scale }: ResizedAxis,
  o: number,
  r: (x: number) => number,
): number {
  const centre = r((o + 0.5) / r(scale));
  const span = (resize.fractionalLength && resize.scales ? size * scale : length) - 1;
  switch (resize.transform) {
    case "half_pixel":
      return r(centre - 0.5);
    case "half_pixel_symmetric":
      return r(r((size / 2) * r(1 - r(length / r(size * r(scale))))) + centre - 0.5);
    case "pytorch_half_pixel":
      return length > 1 ? r(centre - 0.5) : 0;
    case "align_corners":
      return length > 1 ? r((o * (size - 1)) / span) : 0;
    case "asymmetric":
      return r(o / r(scale));
    case "tf_half_pixel_for_nn":
      return centre;
    case "tf_crop_and_resize": {
      const [start, end] = resize.region?.[axis] ?? [0, 1];
      if (length === 1) return r(0.5 * r(start + end) * (size - 1));
      return r(r(start * (size - 1)) + r(r(r(o * r(end - start)) * (size - 1)) / span));
    }
  }
}

const ROUND: Record<(typeof ROUNDINGS)[number], (x: number) => number> = {
  round_prefer_floor: (x) => Math.ceil(x - 0.5),
  round_prefer_ceil: Math.round,
  floor: Math.floor,
  ceil: Math.ceil,
};

export function axisTable(resize: Resize, along: ResizedAxis): AxisTable {
  const { axis, size, length, scale } = along;
  const filter = resize.mode === "cubic" ? cubic(resize.cubicA) : LINEAR;
  const squeeze = resize.antialias ? Math.min(scale, 1) : 1;
  const taps = resize.mode === "nearest" ? 1 : 2 * Math.ceil(filter.radius / squeeze);
  const indices = new Int32Array(length * taps);
  const weights = new Float64Array(length * taps).fill(1);
  const outside = new Uint8Array(length);
  const round = ROUND[resize.rounding ?? (scale < 1 ? "ceil" : "floor")];
  for (let o = 0; o < length; o++) {
    // Choices between samples are made in float32, the precision of the scales: 3 / 0.6 must come to 5, not 4.9999998.
    const rough = coordinateOf(resize, along, o, Math.fround);
    if (resize.region && !(rough >= 0 && rough <= size - 1)) {
      outside[o] = 1;
    } else if (resize.mode === "nearest") {
      indices[o] = clamp(round(rough), 0, size - 1);
    } else {
      const x = coordinateOf(resize, along, o, Number);
      let total = 0;
      for (let tap = o * taps, at = Math.floor(x) + 1 - taps / 2; tap < (o + 1) * taps; tap++, at++) {
        indices[tap] = clamp(at, 0, size - 1);
        weights[tap] = resize.excludeOutside && indices[tap] !== at ? 0 : filter.weight((at - x) * squeeze);
        total += weights[tap];
      }
      for (let tap = o * taps; tap < (o + 1) * taps; tap++) weights[tap] /= total || 1;
    }
  }
  return { axis, length, taps, indices, weights, outside };
}

/** A table for each axis that changes. They may be applied in any order. */
export function resizeTables(resize: Resize, input: Shape, output: Shape): AxisTable[] {
  return input.flatMap((size, axis) => {
    const length = output[axis];
    const scale = resize.scales?.[axis] ?? (length === 0 ? 1 : length / size);
    const [start, end] = resize.region?.[axis] ?? [0, 1];
    return scale === 1 && start === 0 && end === 1 ? [] : [axisTable(resize, { axis, size, length, scale })];
  });
}
