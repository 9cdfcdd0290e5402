/** How close the outputs of a less precise model are to those of its original. */
import { type DType, isByte, isFloat } from "../../tensor/dtype.ts";
import { range } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { describeValue, type Value } from "../../tensor/value.ts";
import { partsOf, topOf } from "../compare.ts";

/** The figures of one output, over some samples. A figure is absent where the output has no such elements. */
export interface OutputFidelity {
  readonly name: string;
  /** The lowest of any sample. */
  readonly cosine?: number;
  /** Of signal to error: the lowest of any sample. Infinity means that there is no error. */
  readonly decibels?: number;
  /** The share of all rows along the last axis whose greatest element is in the same place. */
  readonly top1?: number;
  /** For labels and indices, the share that are equal: the lowest of any sample. */
  readonly equal?: number;
  /** What no figure can show, such as another shape, or a NaN. It fails any threshold. */
  readonly fault?: string;
  /** The name of the sample that has the fault, or else the lowest cosine. */
  readonly worstSample?: string;
}

/** A magnitude from here on stands for an infinity, as in masked scores. In a sum it would hide every error. */
const MASK_MAGNITUDE = 1e30;

/** Bytes are pixels or quantised values. Other integers are labels or indices, which are right or wrong. */
const isQuantity = (dtype: DType) => isFloat(dtype) || isByte(dtype);

/** An output that was converted to float16 is still compared with its original. */
const outlineOf = (value: Value) =>
  value instanceof Tensor && isFloat(value.dtype) ? `float[${value.shape}]` : describeValue(value);

/** If two tensors differ only in the length of one axis, as lists of detections do, the entries that both have. */
function commonStart(expected: Value, actual: Value): [Tensor, Tensor] | undefined {
  if (!(expected instanceof Tensor && actual instanceof Tensor) || expected.rank !== actual.rank) return undefined;
  const axes = range(expected.rank).filter((axis) => expected.shape[axis] !== actual.shape[axis]);
  if (axes.length !== 1) return undefined;
  const [axis] = axes;
  const count = Math.min(expected.shape[axis], actual.shape[axis]);
  return [expected.slice(axis, 0, count), actual.slice(axis, 0, count)];
}

/** Sums over the elements of a value and of its approximation. */
export class Deviation {
  fault?: string;
  /** The finite numbers that were compared. */
  numbers = 0;
  signal = 0;
  error = 0;
  rows = 0;
  sameTop = 0;
  labels = 0;
  sameLabels = 0;
  private dot = 0;
  private actualSquares = 0;

  add(expected: Value, actual: Value): this {
    const pairs = [[expected, actual]];
    for (const [want, got] of pairs) {
      if (outlineOf(want) !== outlineOf(got)) {
        this.fault ??= `${describeValue(got)} in place of ${describeValue(want)}`;
        const common = commonStart(want, got);
        if (common) pairs.push(common);
      } else if (want instanceof Tensor || got instanceof Tensor) {
        const tensors = [want, got] as [Tensor, Tensor];
        if (isQuantity(tensors[0].dtype)) this.addNumbers(...tensors);
        else this.addLabels(...tensors);
      } else {
        const others = partsOf(got);
        for (const [index, part] of partsOf(want).entries()) pairs.push([part, others[index]]);
      }
    }
    return this;
  }

  get cosine(): number | undefined {
    if (this.numbers === 0) return undefined;
    if (this.error === 0) return 1;
    // Any two lone numbers of one sign have a cosine of 1. So their error counts as if it were at right angles.
    if (this.numbers === 1) return Math.sqrt(this.signal / (this.signal + this.error));
    const norms = Math.sqrt(this.signal) * Math.sqrt(this.actualSquares);
    return norms > 0 ? Math.min(this.dot / norms, 1) : 0;
  }

  get decibels(): number | undefined {
    if (this.numbers === 0) return undefined;
    return this.error === 0 ? Number.POSITIVE_INFINITY : 10 * Math.log10(this.signal / this.error);
  }

  get equal(): number | undefined {
    return this.labels > 0 ? this.sameLabels / this.labels : undefined;
  }

  /** The figure that is held against a threshold. A fault is below every cosine. */
  get score(): number {
    return this.fault === undefined ? Math.min(this.cosine ?? 1, this.equal ?? 1) : -2;
  }

  private addNumbers(expected: Tensor, actual: Tensor): void {
    const xs = expected.numbers();
    const ys = actual.numbers();
    for (let at = 0; at < xs.length; at++) {
      const x = xs[at];
      const y = ys[at];
      if (Math.abs(x) < MASK_MAGNITUDE && Math.abs(y) < MASK_MAGNITUDE) {
        this.numbers++;
        this.signal += x * x;
        this.actualSquares += y * y;
        this.dot += x * y;
        this.error += (x - y) * (x - y);
      } else if (Number.isNaN(x)) {
        this.fault ??= "the original gives NaN";
      } else if (!(Math.min(Math.abs(x), Math.abs(y)) >= MASK_MAGNITUDE && Math.sign(x) === Math.sign(y))) {
        this.fault ??= `${Number(y.toPrecision(4))} in place of ${Number(x.toPrecision(4))}`;
      }
    }
    const width = expected.shape.at(-1) ?? 1;
    for (let start = 0; width > 1 && start < xs.length; start += width, this.rows++) {
      if (topOf(xs, start, width) === topOf(ys, start, width)) this.sameTop++;
    }
  }

  private addLabels({ data: want }: Tensor, { data: got }: Tensor): void {
    for (let at = 0; at < want.length; at++, this.labels++) if (want[at] === got[at]) this.sameLabels++;
  }
}

const lowest = (a: number | undefined, b: number | undefined) => (a === undefined ? b : Math.min(a, b ?? a));

/** The figures of one output, from its deviation on each sample. */
export function summarise(name: string, samples: readonly { name: string; deviation: Deviation }[]): OutputFidelity {
  const deviations = samples.map(({ deviation }) => deviation);
  const least = (figure: "cosine" | "decibels" | "equal") =>
    deviations.reduce<number | undefined>((low, deviation) => lowest(low, deviation[figure]), undefined);
  const sum = (count: "rows" | "sameTop") => deviations.reduce((total, deviation) => total + deviation[count], 0);
  const worst = samples.reduce((a, b) => (b.deviation.score < a.deviation.score ? b : a));
  return {
    name,
    cosine: least("cosine"),
    decibels: least("decibels"),
    top1: sum("rows") > 0 ? sum("sameTop") / sum("rows") : undefined,
    equal: least("equal"),
    fault: worst.deviation.fault,
    worstSample: worst.name,
  };
}
