/** Restates the branches of a forest, whatever their modes, as tests of whether a feature lies in a range. */
import { EQUAL, type Forest, GREATER, LESS, MEMBER, MISSING } from "../../../ops/ml/forest.ts";
import { Tensor } from "../../../tensor/tensor.ts";

/** The tables `branches` and `ranges` of a `TreesSpec`. */
export interface RangeTests {
  readonly branches: Tensor;
  readonly ranges: Tensor;
}

/** Each branch keeps its position. One that needs several tests goes on in new branches at the end. */
export function rangeTestsOf(forest: Forest): RangeTests {
  const branches: number[] = new Array(forest.branches.length);
  const ranges: number[] = new Array(2 * forest.thresholds.length);
  let count = forest.thresholds.length;
  for (const [first, threshold] of forest.thresholds.entries()) {
    const [feature, whenTrue, ifTrue, ifFalse] = forest.branches.subarray(4 * first, 4 * first + 4);
    const put = (at: number, low: number, high: number, takesNaN: boolean, inside: number, outside: number) => {
      branches[4 * at] = feature;
      branches[4 * at + 1] = Number(takesNaN);
      branches[4 * at + 2] = inside;
      branches[4 * at + 3] = outside;
      ranges[2 * at] = low;
      ranges[2 * at + 1] = high;
    };
    // A range holds its ends, so a strict comparison is tested by its opposite.
    const isOpposite = !(whenTrue & (EQUAL | MEMBER));
    const outcomes = isOpposite ? ~whenTrue & ~MEMBER : whenTrue;
    const [inside, outside] = isOpposite ? [ifFalse, ifTrue] : [ifTrue, ifFalse];
    const takesNaN = (outcomes & MISSING) !== 0;
    if (outcomes & (LESS | GREATER)) {
      const low = outcomes & LESS ? -Infinity : threshold;
      const high = outcomes & GREATER ? Infinity : threshold;
      put(first, low, high, takesNaN, inside, outside);
      continue;
    }
    const points = outcomes & MEMBER ? [...(forest.members[first] ?? [])] : [threshold];
    const endsWithNaNTest = takesNaN || points.length === 0;
    let at = first;
    for (const [index, point] of points.entries()) {
      const next = index + 1 < points.length || endsWithNaNTest ? count++ : outside;
      put(at, point, point, false, inside, next);
      at = next;
    }
    if (endsWithNaNTest) put(at, -Infinity, Infinity, false, outside, takesNaN ? inside : outside);
  }
  return {
    branches: Tensor.from(Int32Array.from(branches), [count, 4]),
    ranges: Tensor.from(Float64Array.from(ranges), [count, 2]),
  };
}
