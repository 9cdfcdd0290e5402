/** Reads chains of layout ops off the graph as steps, and writes steps back as the fewest ops. */

import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp, isStructural, opName } from "../../src/graph/op.ts";
import { concrete, ifDetermined, known } from "../../src/ops/context.ts";
import { permOf } from "../../src/ops/layout/views.ts";
import { type OpIdentity, operatorsWhere } from "../../src/ops/registry.ts";
import { isReshape } from "../../src/ops/traits.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import type { Tensor } from "../../src/tensor/tensor.ts";
import { Weight } from "../../src/tensor/weight.ts";
import { isStreamed } from "../fold/growth.ts";
import { reshapeTo } from "../shapes/emit.ts";
import { TRANSPOSE_COST } from "./savings.ts";
import { type LayoutStep, shapeAfter, shortest } from "./shuffle.ts";

/** The names of the reshapes, for a rule's `on` and for `patch.producer`. */
export const RESHAPES = operatorsWhere(isReshape);

/** Whether `stepOf` may read an op. An Expand is a reshape where it only adds leading axes of size 1. */
export const mayBeStep = (op: OpIdentity): boolean => isReshape(op) || ["Transpose", "Expand"].includes(opName(op));

/** The most ops that are read as one chain. A longer chain is shortened a part at a time. */
const MAX_LENGTH = 8;

/** A constant with other readers is copied in another layout only up to this many elements. */
const MAX_COPIED = 256;

export const withoutLeadingOnes = (shape: D.Dims): D.Dims =>
  shape[0] === 1 ? withoutLeadingOnes(shape.slice(1)) : shape;

/** What a node does to its first input, if it only reshapes or transposes it. */
export function stepOf(patch: Rewriter, node: Node): LayoutStep | undefined {
  if (!mayBeStep(node.op) || node.unsupported !== undefined) return undefined;
  const from = patch.fact(node.input()).shape;
  const { shape } = node.outputs[0].fact;
  if (!from || !shape) return undefined;
  if (isOp(node.op, "Transpose")) return { perm: permOf(patch.read(node)) };
  return isOp(node.op, "Expand") && !D.sameDims(withoutLeadingOnes(from), withoutLeadingOnes(shape))
    ? undefined
    : { shape };
}

export interface Chain {
  readonly source: OutletId;
  readonly steps: readonly LayoutStep[];
  /** The cost of the nodes between the source and the end that nothing else reads. */
  readonly freed: number;
}

export const costOfSteps = (steps: readonly LayoutStep[]): number =>
  steps.reduce((total, step) => total + ("perm" in step ? TRANSPOSE_COST : 1), 0);

/** `steps` on `x`, and then the same value from each earlier point of the chain that makes `x`. */
export function chainsTo(patch: Rewriter, x: OutletId, steps: readonly LayoutStep[]): Chain[] {
  const chains: Chain[] = [{ source: x, steps, freed: 0 }];
  for (let isPrivate = true; chains.length < MAX_LENGTH; ) {
    const { source, steps: later, freed } = chains[chains.length - 1];
    const maker = patch.node(source.node);
    const step = stepOf(patch, maker);
    if (!step) break;
    isPrivate &&= patch.isReadOnce(source);
    chains.push({
      source: maker.input(),
      steps: [step, ...later],
      freed: freed + (isPrivate ? costOfSteps([step]) : 0),
    });
  }
  return chains;
}

/** The results of `shortest`, by shape and steps. Layers repeat, and so do their chains. */
const searchCache = () => new Map<string, readonly LayoutStep[]>();

const keyOf = (step: LayoutStep) => ("perm" in step ? step.perm.join() : `[${step.shape.map(D.keyOf).join()}]`);

export function shortened(patch: Rewriter, from: D.Dims, steps: readonly LayoutStep[]): readonly LayoutStep[] {
  if (steps.every((step) => "shape" in step)) return shortest(from, steps);
  const found = patch.sharedInRun(searchCache);
  const key = steps.reduce((text, step) => `${text} ${keyOf(step)}`, keyOf({ shape: from }));
  const earlier = found.get(key);
  if (earlier) return earlier;
  const result = shortest(from, steps);
  found.set(key, result);
  return result;
}

/**
 * The ways to do `steps` on `x`, each as short as can be, cheapest first. At equal cost, the one that starts further
 * back wins.
 */
export const plansFor = (patch: Rewriter, x: OutletId, steps: readonly LayoutStep[]): Chain[] =>
  chainsTo(patch, x, steps)
    .map(({ source, steps, freed }) => ({ source, steps: shortened(patch, patch.shape(source), steps), freed }))
    .reverse()
    .sort((a, b) => netCost(a) - netCost(b) || a.steps.length - b.steps.length);

export const netCost = ({ steps, freed }: Chain): number => costOfSteps(steps) - freed;

function rearrangedWeight(weight: Weight, steps: readonly LayoutStep[]): Weight {
  return Weight.ofRecipe(weight.dtype, concrete(shapeAfter(weight.shape, steps)), () =>
    steps.reduce<Tensor>(
      (x, step) => ("perm" in step ? x.transpose(step.perm) : x.reshape(concrete(step.shape))),
      weight.tensor(),
    ),
  );
}

function staged(patch: Rewriter, { source, steps }: Chain): OutletId {
  const { op } = patch.node(source.node);
  const weight = isStructural(op) || isOp(op, "Constant") ? patch.constantAt(source) : undefined;
  if (weight && steps.length > 0) {
    const isCheap = weight.size <= MAX_COPIED || (patch.isReadOnce(source) && !isStreamed(weight));
    return patch.constant(rearrangedWeight(known(isCheap ? weight : undefined), steps));
  }
  return steps.reduce(
    (x, step) => ("perm" in step ? patch.transpose(x, step.perm) : known(reshapeTo(patch, x, step.shape))),
    source,
  );
}

/** Stages `steps` on `x`, as one with the layout ops that make `x`. A constant is rearranged at no cost. */
export function rearranged(patch: Rewriter, x: OutletId, steps: readonly LayoutStep[]): OutletId {
  let result: OutletId | undefined;
  for (const plan of plansFor(patch, x, steps)) result ??= ifDetermined(() => staged(patch, plan));
  return known(result);
}
