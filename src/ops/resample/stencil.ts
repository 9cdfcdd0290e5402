import { LINEAR, type ResamplingFilter } from "./filters.ts";

/** The elements of a row-major plane that make up its value at a point, with their weights. */
export class Stencil {
  readonly offsets: Int32Array;
  readonly weights: Float64Array;
  count = 0;

  constructor(
    private readonly sizes: readonly number[],
    private readonly filter: ResamplingFilter = LINEAR,
    /** Moves an index into an axis. One that is left outside reads as 0. */
    private readonly confine: (index: number, size: number) => number = (index) => index,
  ) {
    const most = (2 * filter.radius) ** sizes.length;
    this.offsets = new Int32Array(most);
    this.weights = new Float64Array(most);
  }

  moveTo(point: ArrayLike<number>): void {
    const { offsets, weights, sizes, filter } = this;
    offsets[0] = 0;
    weights[0] = 1;
    this.count = 1;
    for (let axis = 0; axis < sizes.length; axis++) {
      // Each element so far becomes one for each tap on this axis. They are written from the end, as they overlap.
      const width = 2 * filter.radius;
      const first = Math.floor(point[axis]) + 1 - filter.radius;
      for (let at = this.count * width - 1; at >= 0; at--) {
        const from = Math.floor(at / width);
        const tap = first + (at % width);
        const index = this.confine(tap, sizes[axis]);
        const inside = index >= 0 && index < sizes[axis] && offsets[from] >= 0;
        offsets[at] = inside ? offsets[from] * sizes[axis] + index : -1;
        weights[at] = weights[from] * filter.weight(tap - point[axis]);
      }
      this.count *= width;
    }
  }

  /** The value of the plane that starts at `base`. */
  read(x: ArrayLike<number>, base: number): number {
    const { offsets, weights, count } = this;
    let sum = 0;
    for (let i = 0; i < count; i++) if (offsets[i] >= 0) sum += weights[i] * x[base + offsets[i]];
    return sum;
  }
}
