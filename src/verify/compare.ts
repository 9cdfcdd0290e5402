/** How far one value is from another. */
import { type DType, isFloat, type Scalar } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";
import { describeValue, type Value } from "../tensor/value.ts";
import { scalesOf } from "./scales.ts";

/** Floats agree if |actual - expected| <= atol + rtol * |expected|. What is left out suits the type and the values. */
export interface Tolerance {
  readonly atol?: number;
  readonly rtol?: number;
}

/** The largest and the sum of some errors. */
export class Errors {
  largest = 0;
  total = 0;

  add(error: number): void {
    if (error > this.largest) this.largest = error;
    this.total += error;
  }
}

/** Sums over the elements of one output. They add up over tensors and over runs. */
export class Gap {
  /** How the two differ in kind, type, shape or keys. */
  mismatch?: string;
  /** The elements compared, and those of them that are expected to be NaN. */
  count = 0;
  nans = 0;
  /** The elements beyond the tolerance. */
  outliers = 0;
  maxError = 0;
  /** The finite errors: as they are, and as shares of each element's scale. These two do not add up over runs. */
  readonly absolute = new Errors();
  readonly scaled = new Errors();
  /** The places of the errors that have no size, such as a NaN in place of a number. Nor do these. */
  readonly unbounded: number[] = [];
  /** The rows along the last axis, and those whose greatest element is in the same place. */
  rows = 0;
  sameTop = 0;
  dot = 0;
  expectedSquares = 0;
  actualSquares = 0;

  get agrees(): boolean {
    return this.mismatch === undefined && this.outliers === 0;
  }

  get cosine(): number | undefined {
    const cosine = this.dot / Math.sqrt(this.expectedSquares * this.actualSquares);
    return Number.isFinite(cosine) ? Math.min(cosine, 1) : undefined;
  }

  /** What a report shows. */
  get figures() {
    const { mismatch, count, maxError, cosine, rows, sameTop } = this;
    return {
      mismatch,
      maxError: count > 0 ? maxError : undefined,
      cosine,
      top1: rows > 0 ? sameTop / rows : undefined,
    };
  }

  add(other: Gap): void {
    this.mismatch ??= other.mismatch;
    this.maxError = Math.max(this.maxError, other.maxError);
    for (const sum of SUMS) this[sum] += other[sum];
  }
}

const SUMS = ["count", "nans", "outliers", "rows", "sameTop", "dot", "expectedSquares", "actualSquares"] as const;

/** Narrower floats have to be equal. */
const RELATIVE: Partial<Record<DType, number>> = { float64: 1e-12, float32: 1e-5, float16: 1e-3, bfloat16: 8e-3 };

function errorOf(expected: Scalar, actual: Scalar): number {
  if (expected === actual || Object.is(expected, actual)) return 0;
  const error =
    typeof expected === "bigint" ? Number(expected - (actual as bigint)) : Number(expected) - Number(actual);
  return typeof expected === "string" || Number.isNaN(error) ? Number.POSITIVE_INFINITY : Math.abs(error);
}

/** The place of the greatest element in a row. */
export function topOf(data: ArrayLike<number>, start: number, width: number): number {
  let top = start;
  for (let at = start + 1; at < start + width; at++) if (data[at] > data[top]) top = at;
  return top;
}

function measure(expected: Tensor, actual: Tensor, tolerance: Tolerance, gap: Gap): void {
  const want = expected.data;
  const got = actual.data;
  const [xs, ys] = expected.dtype === "string" ? [[], []] : [expected.numbers(), actual.numbers()];
  const relative = RELATIVE[expected.dtype] ?? 0;
  const floats = isFloat(expected.dtype);
  const { rtol = relative, atol } = floats ? tolerance : { rtol: 0, atol: 0 };
  let scales: Float64Array | undefined;
  for (let at = 0; at < want.length; at++, gap.count++) {
    const error = errorOf(want[at], got[at]);
    const x = xs[at];
    const y = ys[at];
    if (error > gap.maxError) gap.maxError = error;
    if (error === Number.POSITIVE_INFINITY) {
      gap.outliers++;
      gap.unbounded.push(gap.count);
    } else if (error > 0) {
      if (floats) scales ??= scalesOf(xs, expected.shape);
      const scale = scales?.[at] ?? 0;
      if (error > (atol ?? relative * scale) + rtol * Math.abs(x)) gap.outliers++;
      gap.absolute.add(error);
      gap.scaled.add(error / (scale || 1));
    }
    if (Number.isNaN(x)) gap.nans++;
    if (!Number.isFinite(x) || !Number.isFinite(y)) continue;
    gap.dot += x * y;
    gap.expectedSquares += x * x;
    gap.actualSquares += y * y;
  }
  const width = expected.shape.at(-1) ?? 1;
  for (let start = 0; width > 1 && start < xs.length; start += width, gap.rows++) {
    if (topOf(xs, start, width) === topOf(ys, start, width)) gap.sameTop++;
  }
}

/** The values inside another. A map's are its keys and its values, in the order of the keys. */
export function partsOf(value: Exclude<Value, Tensor>): readonly Value[] {
  if (value.kind === "sequence") return value.items;
  if (value.kind === "optional") return value.value ? [value.value] : [];
  const keys = Array.from<Scalar>(value.keys.data);
  const order = [...keys.keys()].sort((a, b) => (keys[a] < keys[b] ? -1 : 1));
  const sorted = (tensor: Tensor) =>
    Tensor.from(
      order.map((at) => tensor.get(at)),
      undefined,
      tensor.dtype,
    );
  return [sorted(value.keys), sorted(value.values)];
}

/** How much of a value can be compared. Random ops leave its shape, or where that depends on them only its type. */
export type ComparisonDepth = "values" | "shape" | "type";

export function compareValues(
  expected: Value,
  actual: Value,
  tolerance: Tolerance,
  depth: ComparisonDepth = "values",
): Gap {
  const gap = new Gap();
  const typeOf = (value: Value) => (value instanceof Tensor ? `${value.dtype} ${value.rank}` : value.kind);
  const describe = depth === "type" ? typeOf : describeValue;
  const pairs = [[expected, actual]];
  for (const [want, got] of pairs) {
    if (describe(want) !== describe(got)) {
      gap.mismatch ??= `${describeValue(got)} in place of ${describeValue(want)}`;
    } else if (want instanceof Tensor || got instanceof Tensor) {
      if (depth === "values") measure(want as Tensor, got as Tensor, tolerance, gap);
    } else if (depth !== "type") {
      const others = partsOf(got);
      for (const [index, part] of partsOf(want).entries()) pairs.push([part, others[index]]);
    }
  }
  return gap;
}
