/** Ops that only move elements. Most become strides, and cost nothing. */
import * as D from "../../dims/index.ts";
import { formulaOf } from "../../ops/apply.ts";
import { concatAxis } from "../../ops/layout/joins.ts";
import { padsOf } from "../../ops/layout/pad.ts";
import { depthToSpaceOf, spaceToDepthOf } from "../../ops/layout/shuffles.ts";
import { definitionOf } from "../../ops/registry.ts";
import { fillValueOf } from "../../ops/source/constants.ts";
import { isConstant, type View } from "../../plan/buffers.ts";
import { range } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { decline, type Lowering, type Lowerings } from "../lowering.ts";
import { alongAxes, progression, reshaped } from "../views.ts";

/** Any op that is defined as a `reshape` or a `view`. An elementwise op gets here only if no kernel has its formula. */
export const asView: Lowering = ({ op, plan, input, outputShape }) => {
  const definition = definitionOf(op.applied.op);
  if (definition?.reshape) return [reshaped(plan, input(0), outputShape())];
  if (definition?.formula) plan.requireFormula(formulaOf(definition, op));
  if (!definition?.view) return decline("no kernel has been written for this operator");
  return definition.view(op, input(0)).map(({ shape, strides, offset }) => ({ ...input(0), shape, strides, offset }));
};

const sameMemory = (a: View, b: View) => a.buffer === b.buffer && D.sameLayout(a, b);

const concat: Lowering = ({ op, plan, input, output }) => {
  const axis = concatAxis(op);
  const parts = range(op.inputCount).map(input);
  const order = D.axisOrder(parts.find((part) => !isConstant(part)) ?? parts[0]);
  const result = output(order);
  let start: D.Dim = 0;
  for (const part of parts) {
    const place = { ...D.sliceLayout(result, axis, start, part.shape[axis]), shape: part.shape };
    if (!sameMemory(part, place)) plan.copy(part, place);
    start = D.add(start, part.shape[axis]);
  }
  return [result];
};

/** Each axis of the output is split in two: the number of the repeat, and the position within it. */
const tile: Lowering = ({ op, plan, input, output }) => {
  const from = input(0);
  const result = output();
  const repeats = op.dims(1);
  const to = D.splitLayout(
    result,
    from.shape.map((extent, axis) => [repeats[axis], extent]),
  );
  plan.copy({ ...from, shape: to.shape, strides: from.strides.flatMap((stride) => [0, stride]) }, to);
  return [result];
};

/** A block shuffle splits an image's four axes into six. These say how many of the six make up each of the four. */
const DEEP = [1, 3, 1, 1];
const WIDE = [1, 1, 2, 2];

function splitBy(view: View, counts: readonly number[], extents: readonly D.Dim[]): View {
  const rest = [...extents];
  return D.splitLayout(
    view,
    counts.map((count) => rest.splice(0, count)),
  );
}

const blockShuffle =
  (shuffleOf: typeof depthToSpaceOf, before: readonly number[], after: readonly number[]): Lowering =>
  ({ op, plan, input, output }) => {
    const { split, perm } = shuffleOf(op);
    const from = D.permuteLayout(splitBy(input(0), before, split), perm);
    const result = output(D.axisOrder(input(0)));
    plan.copy(from, splitBy(result, after, from.shape));
    return [result];
  };

/** Crops, and then pads one axis after another, each from what the earlier ones have filled. */
const pad: Lowering = ({ op, plan, input, output, constant }) => {
  const { mode, before, after } = padsOf(op);
  const axes = range(before.length);
  const from = axes.reduce((view, axis) => {
    const [first, last] = [before[axis], after[axis]].map((amount) => D.max(D.neg(amount), 0));
    if (first === 0 && last === 0) return view;
    return D.sliceLayout(view, axis, first, D.max(D.sub(view.shape[axis], D.add(first, last)), 0));
  }, input(0));
  const result = output(D.axisOrder(from));
  /** A crop at one end may reach into the padding at the other. */
  const padding = (near: D.Dim, far: D.Dim, axis: number) =>
    D.knownAtMost(0, far) ? D.max(near, 0) : D.min(D.max(near, 0), result.shape[axis]);
  const heads = axes.map((axis) => padding(before[axis], after[axis], axis));
  const inside = (view: View, axis: number) => D.sliceLayout(view, axis, heads[axis], from.shape[axis]);
  const place = axes.reduce(inside, result);
  if (!sameMemory(from, place)) plan.copy(from, place);
  const value = op.has(2) ? input(2) : constant(Tensor.scalar(op.float("value", 0), from.dtype));
  for (const axis of axes) {
    const slab = axes.slice(axis + 1).reduce(inside, result);
    const data = inside(slab, axis);
    const size = from.shape[axis];
    /** `start` is counted from the first entry of the data. */
    const fill = (start: D.Dim, count: D.Dim, sources: Record<Exclude<typeof mode, "constant">, D.Dim>) => {
      if (count === 0) return;
      const to = D.sliceLayout(data, axis, start, count);
      if (mode === "constant") plan.copy(D.broadcastLayout({ ...value, shape: [], strides: [] }, to.shape), to);
      else if (mode === "edge" || D.knownAtMost(count, mode === "wrap" ? size : D.sub(size, 1)))
        plan.copy(D.sliceLayout(data, axis, sources[mode], count, { edge: 0, reflect: -1, wrap: 1 }[mode]), to);
      else {
        const picks = progression(plan, { count, start, step: 1, within: { size, mode } });
        plan.add({ kind: "gather", input: alongAxes(data, new Map([[axis, picks]])), output: to });
      }
    };
    const head = heads[axis];
    fill(D.neg(head), head, { edge: 0, reflect: head, wrap: D.sub(size, head) });
    fill(size, padding(after[axis], before[axis], axis), { edge: D.sub(size, 1), reflect: D.sub(size, 2), wrap: 0 });
  }
  return [result];
};

export const MOVES: Lowerings = {
  Concat: concat,
  DepthToSpace: blockShuffle(depthToSpaceOf, DEEP, WIDE),
  SpaceToDepth: blockShuffle(spaceToDepthOf, WIDE, DEEP),
  Tile: tile,
  Pad: pad,
  ConstantOfShape: ({ op, constant, outputShape }) => [
    D.broadcastLayout(constant(fillValueOf(op).reshape([])), outputShape()),
  ],
};
