/**
 * The algebra of reshapes and transposes. Any chain of them cuts the row-major index into factors, the atoms, and puts
 * those in another order. Only transposes change that; a reshape merely names other groups of atoms as axes.
 */
import * as D from "../../src/dims/index.ts";
import { range } from "../../src/tensor/shape.ts";

export type LayoutStep = { readonly shape: D.Dims } | { readonly perm: readonly number[] };

/** The result's atom `i` is `atoms[order[i]]`. No atom is 1, and no two are neighbours on both sides. */
export interface Shuffle {
  readonly atoms: D.Dims;
  readonly order: readonly number[];
}

export const permuted = <T>(items: readonly T[], perm: readonly number[]): T[] => perm.map((axis) => items[axis]);

export const inverse = (perm: readonly number[]): number[] => range(perm.length).map((axis) => perm.indexOf(axis));

const isRising = (perm: readonly number[]) => perm.every((axis, index) => axis === index);

export const shapeAfter = (shape: D.Dims, steps: readonly LayoutStep[]): D.Dims =>
  steps.reduce((from, step) => ("perm" in step ? permuted(from, step.perm) : step.shape), shape);

/** A factor that lies within `left[l]` and within `right[r]`. */
interface Piece {
  readonly size: D.Dim;
  readonly l: number;
  readonly r: number;
}

function quotient(whole: D.Dim, part: D.Dim): D.Dim | undefined {
  const rest = D.exactDiv(whole, part);
  return rest !== undefined && D.knownAtMost(0, rest) ? rest : undefined;
}

/**
 * The coarsest list of factors from which both shapes are made by merging neighbours. There is none for [2, 3] and [3,
 * 2].
 */
function commonFactors(left: D.Dims, right: D.Dims): Piece[] | undefined {
  const a = left.slice();
  const b = right.slice();
  const pieces: Piece[] = [];
  for (let l = 0, r = 0; ; ) {
    while (a[l] === 1) l++;
    while (b[r] === 1) r++;
    if (l === a.length || r === b.length) return l === a.length && r === b.length ? pieces : undefined;
    const restA = quotient(a[l], b[r]);
    const restB = restA === undefined ? quotient(b[r], a[l]) : 1;
    const size = restA === undefined ? a[l] : b[r];
    if (restB === undefined) return undefined;
    pieces.push({ size, l, r });
    a[l] = restA ?? 1;
    b[r] = restB;
  }
}

/** The shuffle of factors that stand in the result's order, and that `place` orders as in the source. */
function coalesced(factors: readonly { size: D.Dim; place: number }[]): Shuffle {
  const places = factors.map(({ place }) => place).sort((a, b) => a - b);
  const runs: { size: D.Dim; last: number }[] = [];
  for (const { size, place } of factors) {
    const run = runs.at(-1);
    const last = places.indexOf(place);
    if (run?.last === last - 1) runs[runs.length - 1] = { size: D.mul(run.size, size), last };
    else runs.push({ size, last });
  }
  const sorted = runs.toSorted((a, b) => a.last - b.last);
  return { atoms: sorted.map(({ size }) => size), order: runs.map((run) => sorted.indexOf(run)) };
}

/** What a chain does to a tensor of this shape. Undefined where a transpose cuts across the atoms. */
export function shuffleOf(from: D.Dims, steps: readonly LayoutStep[]): Shuffle | undefined {
  let shuffle: Shuffle = { atoms: [D.product(from)], order: [0] };
  let shape = from;
  for (const step of steps) {
    if ("perm" in step) {
      const { atoms, order } = shuffle;
      const pieces = commonFactors(order.length > 1 ? permuted(atoms, order) : [D.product(shape)], shape);
      if (!pieces) return undefined;
      const factors = pieces.map(({ size, l, r }, index) => ({ size, r, place: order[l] * pieces.length + index }));
      shuffle = coalesced(step.perm.flatMap((axis) => factors.filter(({ r }) => r === axis)));
    }
    shape = shapeAfter(shape, [step]);
  }
  return shuffle;
}

export const sameShuffle = (a: Shuffle, b: Shuffle | undefined): boolean =>
  b !== undefined && D.sameDims(a.order, b.order) && D.sameDims(a.atoms, b.atoms);

/**
 * The perm that does a shuffle to the axes of `from`, if none of them spans two atoms. Axes of size 1 may go anywhere,
 * so they go where `to` has them.
 */
function permFor({ atoms, order }: Shuffle, from: D.Dims, to: D.Dims): number[] | undefined {
  const pieces = commonFactors(atoms, from);
  if (!pieces || new Set(pieces.map(({ r }) => r)).size < pieces.length) return undefined;
  const perm = order.flatMap((atom) => pieces.filter(({ l }) => l === atom).map(({ r }) => r));
  const places = range(to.length).filter((axis) => to[axis] === 1);
  const ones = range(from.length).filter((axis) => from[axis] === 1);
  for (const [index, axis] of ones.entries()) perm.splice(places[index] ?? perm.length, 0, axis);
  return perm;
}

/** Leaves out the steps that change nothing. */
const needed = (from: D.Dims, steps: readonly LayoutStep[]) =>
  steps.filter((step, index) =>
    "perm" in step ? !isRising(step.perm) : !D.sameDims(step.shape, shapeAfter(from, steps.slice(0, index))),
  );

/** The fewest steps that do what these do. Of two, the reshape comes first, where it can join what made the source. */
export function shortest(from: D.Dims, steps: readonly LayoutStep[]): LayoutStep[] {
  if (steps.every((step) => "shape" in step)) return needed(from, steps.slice(-1));
  const shuffle = shuffleOf(from, steps);
  const to = shapeAfter(from, steps);
  if (!shuffle) return needed(from, steps);
  const { atoms, order } = shuffle;
  if (order.length < 2) return needed(from, [{ shape: to }]);
  const first = permFor(shuffle, from, to);
  const undoing = permFor({ atoms: permuted(atoms, order), order: inverse(order) }, to, from);
  const plans: (LayoutStep[] | undefined)[] = [
    undoing && [{ shape: permuted(to, undoing) }, { perm: inverse(undoing) }],
    first && [{ perm: first }, { shape: to }],
    [...steps],
    [{ shape: atoms }, { perm: order }, { shape: to }],
  ];
  return plans.flatMap((plan) => (plan ? [needed(from, plan)] : [])).sort((a, b) => a.length - b.length)[0];
}

/** What a shuffle does to the entries of one axis, if it leaves the other axes as they are. */
export function withinAxis({ atoms, order }: Shuffle, shape: D.Dims, axis: number): Shuffle | undefined {
  const pieces = commonFactors(atoms, shape);
  const moved = order.flatMap((atom) => pieces?.filter(({ l }) => l === atom) ?? []);
  if (!pieces || moved.some((piece, index) => piece.r !== axis && piece !== pieces[index])) return undefined;
  return coalesced(moved.filter(({ r }) => r === axis).map((piece) => ({ ...piece, place: pieces.indexOf(piece) })));
}
