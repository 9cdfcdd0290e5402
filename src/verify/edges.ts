/** The values at which a model's arithmetic is fragile, as its own graph suggests them, and inputs that lead there. */

import { movesInput } from "../ops/traits.ts";
import { converterTo } from "../tensor/convert.ts";
import { integerRange, isFloat, isInteger } from "../tensor/dtype.ts";
import * as F from "../tensor/formula.ts";
import { mapElements, Tensor } from "../tensor/tensor.ts";
import type { FeedMap } from "./inputs.ts";
import { inputsOf, real } from "./inverse.ts";
import { type Elementwise, elementwiseOf, type Steering, type Wish } from "./steering.ts";

/**
 * `centre`: near a mean that is subtracted, where what is left has an ordinary size. `step`: where a result jumps to
 * the next whole number. `pole`: where a logarithm, root or divisor is at 0. `threshold`: at and around a comparison.
 */
export type EdgeKind = "centre" | "step" | "pole" | "threshold";

/** Something to bring about in a run. Each call of `wishes` draws other values. */
export interface Aim {
  /** The elements that one run tries. */
  readonly size: number;
  wishes(): Wish[];
}

export interface Edge extends Aim {
  readonly kind: EdgeKind;
  /** Whether every element can be steered, and whether what is steered is a float. */
  readonly isExact: boolean;
  readonly isFloat: boolean;
}

/** A part of a formula, and the value wanted of it, given a number: a whole one for a step, else one from 0 to 1. */
type Spot = readonly [EdgeKind, F.Formula, (u: F.Formula) => F.Formula];

const whole = (k: F.Formula) => k;
const zero = (u: F.Formula) => F.mul(u, 0);

/** A third of the values are the threshold itself. The rest lie on either side, from very near to as far as its size. */
function around(threshold: F.Formula): Spot[2] {
  const at = real(threshold);
  return (u) => {
    const third = F.sub(F.mul(u, 3), 1.5);
    const distance = F.mul(F.add(F.abs(at), 1), F.pow(F.div(F.abs(third), 1.5), 8));
    const step = isFloat(threshold.dtype) ? distance : F.unary("ceil")(distance);
    return F.select(F.lt(third, -0.5), F.sub(at, step), F.select(F.lt(0.5, third), F.add(at, step), at));
  };
}

/** The edges of one primitive. */
function spotsOf(part: F.Formula): Spot[] {
  if (!("args" in part)) return [];
  const [a, b = a] = part.args;
  const multiples: Spot = ["step", a, (k) => F.mul(k, real(b))];
  switch (part.op) {
    case "floor":
    case "ceil":
      return [["step", a, whole]];
    case "round":
      return [["step", a, (k) => F.add(k, 0.5)]];
    case "cast":
      return isFloat(a.dtype) && isInteger(part.dtype) ? [["step", a, whole]] : [];
    case "rem":
    case "mod":
      return [multiples];
    case "div":
      return isFloat(part.dtype) ? [["pole", b, zero]] : [multiples];
    case "log":
    case "sqrt":
    case "pow":
      return [["pole", a, zero]];
    case "eq":
    case "lt":
    case "le":
    case "min":
    case "max":
      return [
        ["threshold", a, around(b)],
        ["threshold", b, around(a)],
      ];
    default:
      return [];
  }
}

/**
 * Draws whole numbers of up to `bits` bits. Every other one is random, with most of those long. The rest are the powers
 * of two, below which floats lie closer and so show a smaller error, and then all numbers in turn.
 */
function wholeNumbers(bits: number, random: () => number): () => number {
  let count = 0;
  return () => {
    const turn = count++ / 2;
    if (!Number.isInteger(turn)) return Math.floor(2 ** (bits * Math.sqrt(random())));
    return turn <= bits ? 2 ** turn : turn - bits - 1;
  };
}

function edgeAt(steering: Steering, elementwise: Elementwise, [kind, part, wanted]: Spot, bits: number): Edge[] {
  const isExact = [true, false].find((exactly) => steering.canSolve(elementwise, part, exactly));
  if (isExact === undefined) return [];
  const { size } = elementwise.result;
  const draw = kind === "step" ? wholeNumbers(bits, steering.random) : steering.random;
  const wishes = () => steering.wishesFor(elementwise, part, wanted, new Float64Array(size).map(draw), isExact);
  return [{ kind, isExact, isFloat: isFloat(part.dtype), size: isExact ? size : 1, wishes }];
}

/** The edges that can be steered to, in evaluation order. Steps are tried at whole numbers of up to `bits` bits. */
export function edgesOf(steering: Steering, bits = 10): Edge[] {
  return steering.steps.flatMap((step) => {
    const elementwise = elementwiseOf(step);
    const parts = elementwise ? F.partsOf(elementwise.formula) : [];
    // An activation such as a sigmoid has a division and comparisons inside, and yet is smooth.
    const outer = parts.filter((part) => "args" in part && part.args.some(({ op }) => op === "input"));
    const spots = outer.flatMap((part) => spotsOf(part)).filter(([, part]) => inputsOf(part).length > 0);
    const edges = elementwise ? spots.flatMap((spot) => edgeAt(steering, elementwise, spot, bits)) : [];
    const [result] = step.results;
    const hasConstant = step.inputs.some(
      (value) => value instanceof Tensor && isFloat(value.dtype) && !steering.canSteer(value),
    );
    if (!steering.canSteer(result, true) || !isFloat(result.dtype) || (elementwise && !hasConstant)) return edges;
    const wishes = () => [
      { tensor: result, values: new Float64Array(result.size).map(() => 2 * steering.random() - 1) },
    ];
    const isMoved = !elementwise && movesInput(step.node.op, 0);
    return isMoved
      ? edges
      : [...edges, { kind: "centre" as const, isExact: true, isFloat: true, size: result.size, wishes }];
  });
}

/** Edges of one kind, all in one run: each of two inputs may have a mean, and either alone would drown the other. */
export const together = (aims: readonly Aim[]): Aim => ({
  size: aims.reduce((least, { size }) => Math.min(least, size), Number.POSITIVE_INFINITY),
  wishes: () => aims.flatMap((aim) => aim.wishes()),
});

function withValues(tensor: Tensor, values: Float64Array): Tensor {
  const { dtype, shape, data } = tensor;
  const [least, greatest] = isInteger(dtype) ? integerRange(dtype).map(Number) : [];
  const convert = converterTo(dtype);
  let at = 0;
  const elements = mapElements(values, (value) => {
    const old = data[at++];
    if (!Number.isFinite(value)) return old;
    const fitted = isFloat(dtype) ? Number(convert(value)) : Math.round(value);
    return Number.isFinite(fitted) && !(fitted < least || fitted > greatest) ? fitted : old;
  });
  return Tensor.from(elements, shape, dtype);
}

/** The feeds of the watched run, changed to meet an aim. Undefined if it leads back to none of them. */
export function steeredFeeds(steering: Steering, feeds: FeedMap, aim: Aim): FeedMap | undefined {
  const roots = steering.rootsFor(aim.wishes());
  if (roots.size === 0) return undefined;
  return new Map(
    [...feeds].map(([name, value]) => {
      const values = value instanceof Tensor && roots.get(value);
      return [name, values ? withValues(value, values) : value];
    }),
  );
}
