/** Lowers a group: its head first, and then its members, as that head's epilogue or as a call of their own. */
import * as D from "../dims/index.ts";
import { present } from "../errors.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Node } from "../graph/node.ts";
import { known } from "../ops/context.ts";
import { isConstant, type View } from "../plan/buffers.ts";
import type { Pointwise } from "../plan/kernel-calls.ts";
import type { LoweringContext } from "./context.ts";
import { innerNodes } from "./fuse/attention.ts";
import { type Bridge, backwards, forwards } from "./fuse/bridges.ts";
import { type Group, lastOf, nodesOf } from "./fuse/groups.ts";
import { formulaOfGroup } from "./group-formula.ts";
import { lowerNode } from "./lower-node.ts";
import { isSingle, type Producer } from "./lowering.ts";
import { lowerAttention } from "./ops/attention.ts";
import { checksItsData } from "./ops/index.ts";
import type { PlaceOutlet } from "./placement.ts";

/** A group whose output has yet to be written. If it has a head, `producer` is that head's pending work. */
interface PendingGroup extends Group {
  readonly producer?: Producer;
}

/** The axis order for an elementwise result: that of the input with the fewest broadcast axes. */
function orderOfFullest(inputs: readonly View[]): number[] | undefined {
  const fullAxes = ({ shape, strides }: View) =>
    strides.filter((stride, axis) => stride !== 0 && shape[axis] !== 1).length;
  const score = (view: View) => 2 * fullAxes(view) + Number(!isConstant(view));
  const [fullest] = inputs.toSorted((a, b) => score(b) - score(a));
  return fullest && D.axisOrder(fullest);
}

/** A node that checks indices never runs at load, because it is for a run to report an index that is out of range. */
function canRunAtLoad({ model, values }: LoweringContext, group: Group): boolean {
  const nodes = nodesOf(group);
  const isReady = (source: OutletId) => nodes.includes(model.node(source.node)) || values.isKnownAtLoad(source);
  return nodes.every(
    (node) =>
      !checksItsData(node) &&
      node.op.deterministic &&
      node.sources().every(isReady) &&
      node.outputs.every(({ fact }) => D.isStatic(fact.shape ?? [])),
  );
}

function addCalls(context: LoweringContext, group: PendingGroup, work: Pointwise, output: View): void {
  const { head, members, producer } = group;
  if (producer) producer.emit(output, work);
  else context.plan.add({ kind: "pointwise", ...work, output });
  const attention = head && context.fusions.attentions.get(head);
  context.values.flush(attention ? [head, ...innerNodes(attention), ...members] : nodesOf(group));
}

/**
 * The result of a formula that changes no value: a Cast to the type that a value already has, or the Cast of small floats
 * to float32 where they are held as float32 anyway. A weight or a cache is read in its narrow storage, too.
 */
function asViewOfInput({ formula, inputs }: Pointwise): View | undefined {
  const source = formula.op === "cast" && formula.dtype === "float32" ? formula.args[0] : formula;
  if (source.op !== "input") return undefined;
  const view = inputs[source.index];
  if (source === formula) return view;
  const { role, storage } = view.buffer;
  const isReadInPlace = storage === "float32" || role === "constant" || role === "cache";
  return isSingle(view.dtype) && isReadInPlace ? { ...view, dtype: "float32" } : undefined;
}

function finish(context: LoweringContext, group: PendingGroup, place: PlaceOutlet = context.placement.place): void {
  const { producer } = group;
  const work = formulaOfGroup(context, group, producer?.tail);
  const outlet = lastOf(group).output();
  const unchanged = producer ? undefined : asViewOfInput(work);
  if (unchanged) {
    context.values.define(outlet, unchanged);
    return;
  }
  const output = place(outlet, producer ? producer.order : orderOfFullest(work.inputs));
  addCalls(context, group, work, output);
  context.values.define(outlet, output);
}

/**
 * Lowers as much of a group as it can before the output has a buffer. Work that depends only on weights is moved to
 * load time.
 */
function begin(context: LoweringContext, { head, members }: Group): PendingGroup | undefined {
  const { plan, placement, fusions } = context;
  const attention = head && fusions.attentions.get(head);
  if (attention) return { head, members, producer: lowerAttention(context, attention) };
  if (head && canRunAtLoad(context, { head, members: [] })) {
    // A result that is computed at load needs its own buffer, since a Concat's buffer is written in each run.
    plan.atLoad(() => {
      const producer = lowerNode(context, head, placement.apart);
      if (producer) finish(context, { head, members: [], producer }, placement.apart);
    });
  } else {
    const producer = head && lowerNode(context, head, placement.place);
    if (producer) return { head, members, producer };
  }
  if (members.length === 0) return undefined;
  if (!canRunAtLoad(context, { members })) return { members };
  plan.atLoad(() => finish(context, { members }, placement.apart));
  return undefined;
}

/** Runs `after` in the shape of the group before the bridge. Returns false if some view has no strides in that shape. */
function finishAcross(context: LoweringContext, before: PendingGroup, bridge: Bridge, after: Group): boolean {
  const { model, values, placement } = context;
  const { producer } = before;
  const shape = known(lastOf(before).outputs[0].fact.shape);
  const order = producer ? producer.order : orderOfFullest(formulaOfGroup(context, before).inputs);
  const seen = forwards(model, bridge, D.denseLayout(shape, order));
  if (!seen) return false;
  const whole = { ...before, members: [...before.members, ...bridge.steps, ...after.members] };
  const isOperand = (source: OutletId) => !whole.members.includes(model.node(source.node));
  const moved = (view: View) => backwards(model, bridge, D.broadcastLayout(view, seen.shape));
  const canMove = (source: OutletId) => model.fact(source).constant?.size === 1 || moved(values.view(source));
  const operands = after.members.flatMap((node) => node.sources()).filter(isOperand);
  if (!operands.every(canMove)) return false;
  const outlet = lastOf(after).output();
  const result = placement.place(outlet, D.axisOrder(seen));
  const output = moved(result);
  if (!output) return false;
  const show = (view: View, reader: Node) => (after.members.includes(reader) ? present(moved(view)) : view);
  addCalls(context, whole, formulaOfGroup(context, whole, producer?.tail, { shape, show }), output);
  values.define(outlet, result);
  return true;
}

export function lowerGroup(context: LoweringContext, group: Group): void {
  const bridge = context.fusions.bridges.get(group);
  if (bridge) {
    const before = begin(context, bridge.from);
    if (before && finishAcross(context, before, bridge, group)) return;
    if (before) finish(context, before);
    for (const step of bridge.steps) lowerNode(context, step, context.placement.place);
  }
  const pending = begin(context, group);
  if (pending) finish(context, pending);
}
