/**
 * Measures what rounding alone can do to a model's outputs, by running it with each computed float a little off.
 * That covers what no fixed tolerance can: cancellation, float16 inside a float32 model, a quantised step that flips.
 */
import { roundedBlockOf } from "../analysis/sensitivity.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf } from "../graph/op.ts";
import type { SlotValues } from "../interpreter/interpreter.ts";
import { definitionOf } from "../ops/registry.ts";
import { neverRounds } from "../ops/traits.ts";
import type { DType } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Gap } from "./compare.ts";
import { generator } from "./inputs.ts";

/** The largest relative error. A sum gathers several roundings, but narrow floats are summed in a wider type. */
const NOISE: Partial<Record<DType, number>> = {
  float64: 2 ** -48,
  float32: 2 ** -19,
  float16: 2 ** -10,
  bfloat16: 2 ** -7,
};

/** A large tensor repeats its errors, which is quicker than drawing each. A prime period lines up with no axis. */
const PERIOD = 4093;

const rounds = (node: Node) => !neverRounds(node.op) && bodiesOf(node.op).length === 0;

/** The errors of one noisy run. */
export class Noise {
  private readonly random: () => number;
  private readonly sign: number;
  /** The storage of the tensors that have been disturbed, which their views share. */
  private readonly disturbed = new WeakSet<object>();

  /**
   * Runs 2k and 2k + 1 err in opposite directions, so one of them crosses any threshold that is near. `isForEngine` adds
   * the errors that a model allows an engine to make.
   */
  constructor(
    run: number,
    private readonly isForEngine = false,
  ) {
    this.random = generator(run >> 1);
    this.sign = run % 2 === 0 ? 1 : -1;
  }

  /** The error of a sum of products follows its terms, which may be far larger than the sum. This stands for it. */
  onInputs(graph: Model, node: Node, inputs: SlotValues): SlotValues {
    const [first] = inputs;
    const block = this.isForEngine ? roundedBlockOf(graph, node) : undefined;
    if (block && first instanceof Tensor) return inputs.with(0, this.disturbBlocks(first, block));
    const isExact = first instanceof Tensor && !this.disturbed.has(first.storage);
    return isExact && definitionOf(node.op)?.weightedSum ? inputs.with(0, this.disturb(first, false)) : inputs;
  }

  /** A whole number is most likely exact, so it stays as it is. */
  onResults(node: Node, results: SlotValues): SlotValues {
    if (!rounds(node)) return results;
    return results.map((value) => (value instanceof Tensor ? this.disturb(value, true) : value));
  }

  /** Adds the errors of rounding each block along the last axis to 8 bits: up to half a step, and none for a zero. */
  private disturbBlocks(tensor: Tensor, size: number): Tensor {
    const copy = tensor.copy();
    const data = copy.numbers();
    const [length] = copy.shape.slice(-1);
    for (let start = 0, end = 0; start < data.length; start = end) {
      end = start + Math.min(size, length - (start % length));
      let greatest = 0;
      for (let at = start; at < end; at++) greatest = Math.max(greatest, Math.abs(data[at]));
      const step = (this.sign * greatest) / 127;
      for (let at = start; at < end; at++) if (data[at] !== 0) data[at] += step * (this.random() - 0.5);
    }
    return copy;
  }

  private disturb(tensor: Tensor, keepsWhole: boolean): Tensor {
    const noise = NOISE[tensor.dtype];
    if (!noise) return tensor;
    const copy = tensor.copy();
    const data = copy.numbers();
    const errors = new Float64Array(Math.min(data.length, PERIOD)).map(
      () => this.sign * noise * (2 * this.random() - 1),
    );
    for (let at = 0; at < data.length; at++) {
      const x = data[at];
      if (!keepsWhole || x !== Math.trunc(x)) data[at] = x * (1 + errors[at % PERIOD]);
    }
    this.disturbed.add(copy.storage);
    return copy;
  }
}

/** How many times the effect of noise an error may be. */
const MARGIN = 2;

/** What the noisy runs so far have done to one output. */
export class Allowance {
  private readonly gaps: Gap[] = [];

  add(noise: Gap): void {
    this.gaps.push(noise);
  }

  /** How many times larger a gap's finite errors are than the allowance. Up to 1, rounding explains them. */
  excess(gap: Gap): number {
    const ratio = (figure: (of: Gap) => number) =>
      figure(gap) === 0 ? 0 : figure(gap) / (MARGIN * Math.max(0, ...this.gaps.map(figure)));
    return Math.max(
      ratio(({ absolute }) => absolute.largest),
      ratio(({ absolute }) => absolute.total),
      ratio(({ scaled }) => scaled.largest),
      ratio(({ scaled }) => scaled.total),
    );
  }

  /** Whether noise too changes the output's shape, or which values are finite at every place where the gap does. */
  isUnstable(gap: Gap): boolean {
    if (this.gaps.some(({ mismatch }) => mismatch !== undefined)) return true;
    if (gap.mismatch !== undefined || gap.unbounded.length === 0) return false;
    const places = new Set(this.gaps.flatMap(({ unbounded }) => unbounded));
    return gap.unbounded.every((place) => places.has(place));
  }

  explains(gap: Gap): boolean {
    return gap.mismatch === undefined && gap.unbounded.length === 0 && this.excess(gap) <= 1;
  }
}
