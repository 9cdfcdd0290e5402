/** Ops whose sizes follow from operands that are computed in the run. Once those are read, the op is lowered as usual. */
import * as D from "../../dims/index.ts";
import { present } from "../../errors.ts";
import { inferOutputs } from "../../ops/apply.ts";
import { known, OpContext } from "../../ops/context.ts";
import { isOpenEnd } from "../../ops/layout/slices.ts";
import { definitionOf } from "../../ops/registry.ts";
import { inputNamed } from "../../ops/signature.ts";
import type { View } from "../../plan/buffers.ts";
import { isInteger } from "../../tensor/dtype.ts";
import { range } from "../../tensor/shape.ts";
import { decline, type LateLowering, type LateSite, type Lowering } from "../lowering.ts";
import { reshaped } from "../views.ts";

/** Reads the integer inputs that the op's definition says its shapes depend on, and infers the shapes from those. */
export const withOperands =
  (lowering: Lowering): LateLowering =>
  (site) => {
    const { applied } = site.op;
    const definition = present(definitionOf(applied.op));
    const slots = (definition.shapeInputs ?? []).map((name) => inputNamed(applied.signature, name));
    const inputs = applied.inputs.map((fact, slot) => {
      const isRead = fact && !fact.constant && slots.includes(slot) && isInteger(known(fact.dtype));
      return isRead ? { ...fact, values: site.operand(slot) } : fact;
    });
    const op = new OpContext({ ...applied, inputs });
    const { facts, requirements } = inferOutputs(definition, op.applied, () => decline("it has a body"));
    site.op.requirements.push(...requirements);
    site.settle(...facts.map(({ shape }) => known(shape)));
    return lowering({ ...site, op }) as readonly View[];
  };

/** An entry of 0 copies the input's size, and one of -1 takes the size that is left. Only the run tells which are such. */
export const reshapeByOperand: LateLowering = ({ op, plan, input, operand, namedSize, settle, outputShape }) => {
  const sizes = op.shape(0);
  const target = operand(1);
  const shown = D.formatShape(target);
  for (const entry of target) op.atMost(-1, entry, (_, size) => `an axis would have the size ${size}`);
  const isRest = target.map((entry) => namedSize(D.clamp(D.neg(entry), 0, 1)));
  op.atMost(D.sum(isRest), 1, () => `the target ${shown} has -1 twice`);
  const stated = target.map((entry, axis) => {
    const size = namedSize(D.max(entry, isRest[axis]));
    if (op.flag("allowzero")) return size;
    if (axis >= sizes.length) op.atMost(1, size, () => `the target's 0 has no axis ${axis} to copy`);
    return namedSize(D.select(D.isEqual(size, 0), sizes[axis] ?? 0, size));
  });
  const count = D.product(sizes);
  const others = D.product(stated);
  op.atMost(D.sum(isRest), others, () => `the -1 in ${shown} has no answer, as the other sizes come to 0`);
  const rest = namedSize(D.floorDiv(count, D.max(others, 1)));
  const shape = stated.map((size, axis) => namedSize(D.select(isRest[axis], rest, size)));
  op.equal(count, D.product(shape), (has) => `cannot reshape ${has} elements to ${shown}`);
  settle(shape);
  return [reshaped(plan, input(0), outputShape())];
};

/** Further from 0 than any position on an axis. */
const FAR = D.MAX_SIZE + 1;

/** One axis of a Slice, as `sliceRanges` has it, for operands of any size and a step of either sign. */
function sliceAxis(
  { op, named, namedSize }: LateSite,
  view: View,
  axis: number,
  [start, end, step]: readonly D.Dim[],
): View {
  const size = view.shape[axis];
  const near = (position: D.Dim) => named(D.clamp(position, -FAR, FAR));
  const fromFront = (position: D.Dim) => named(D.add(position, D.mul(D.isLess(position, 0), size)));
  const stride = near(step);
  const distance = named(D.max(stride, D.neg(stride)));
  op.atMost(1, distance, () => `the step along axis ${axis} is 0`);
  const isBackwards = namedSize(D.isLess(stride, 0));
  const last = D.sub(size, isBackwards);
  const first = named(D.clamp(fromFront(near(start)), 0, last));
  const stop = named(D.clamp(fromFront(near(end)), D.neg(isBackwards), last));
  const isOpen = () =>
    typeof end === "number"
      ? Number(isOpenEnd(end))
      : D.add(D.isEqual(near(end), D.MAX_SIZE), D.isEqual(named(D.max(end, 0)), Number.MAX_SAFE_INTEGER));
  const backwards = isBackwards === 0 ? 0 : D.sub(first, D.select(named(isOpen()), -1, stop));
  const span = namedSize(D.max(D.select(isBackwards, backwards, D.sub(stop, first)), 0));
  const count = namedSize(D.ceilDiv(span, D.max(distance, 1)));
  // A step that is never taken may be large enough to overflow a stride.
  const isSmall = typeof stride === "number" && Math.abs(stride) < D.MAX_SIZE;
  return D.sliceLayout(view, axis, first, count, isSmall ? stride : named(D.select(D.isLess(1, count), stride, 1)));
}

export const sliceByOperands: LateLowering = (site) => {
  const { op, input, operand, settle } = site;
  const starts = operand(1);
  const ends = operand(2);
  const steps = op.has(4) ? operand(4) : starts.map(() => 1);
  const axes = op.axes(op.ints("axes", range(starts.length)), op.rank(0));
  const view = axes.reduce((cut, axis, i) => sliceAxis(site, cut, axis, [starts[i], ends[i], steps[i]]), input(0));
  settle(view.shape);
  return [view];
};
