/** A Loop or a Scan whose sizes are the same on every turn becomes one `repeat` call. */
import { contextOf } from "../../analysis/node-context.ts";
import * as D from "../../dims/index.ts";
import type { Port } from "../../graph/model.ts";
import { known } from "../../ops/context.ts";
import { counterShape } from "../../ops/control/loop.ts";
import { planOf, type Walk } from "../../ops/control/scan.ts";
import { kernelAccesses } from "../../plan/accesses.ts";
import type { View } from "../../plan/buffers.ts";
import type { Indexed } from "../../plan/kernel-calls.ts";
import type { KernelCall } from "../../plan/plan.ts";
import type { RepeatSpec } from "../../plan/repeat.ts";
import * as F from "../../tensor/formula.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { Weight } from "../../tensor/weight.ts";
import { decline } from "../lowering.ts";
import type { PlanBuilder } from "../plan-builder.ts";
import { lookup } from "../views.ts";
import {
  asScalar,
  type ControlLowering,
  type ControlSite,
  callsFor,
  type InlinedBody,
  inlineBody,
  requireNoConflict,
} from "./inline.ts";
import { assignStates, shapedLike, updatedInPlace } from "./state.ts";

/** The elements that are first set aside for the stacked outputs of a loop whose turns only running it can count. */
const FIRST_ROOM = 2 ** 22;

const NO_LIMIT = Tensor.scalar(2n ** 63n - 1n, "int64");

const FORWARDS: Walk = { axis: 0, backwards: false };

const alwaysTrue = (plan: PlanBuilder): View => plan.viewOf(Weight.of(Tensor.scalar(1, "bool")));

/** The entry of an axis that a turn reads or writes. */
function entryAt(turn: View, whole: View, { axis, backwards }: Walk): Indexed {
  const length = whole.shape[axis];
  const walked = backwards ? D.sliceLayout(whole, axis, D.sub(length, 1), length, -1) : whole;
  const base = { ...walked, shape: walked.shape.toSpliced(axis, 1), strides: walked.strides.toSpliced(axis, 1) };
  return { base, lookups: [lookup(walked, axis, D.broadcastLayout(turn, base.shape))] };
}

/** What Loop and Scan have in common. The body gives the next states, and then a slice of each stacked output. */
interface Turns {
  readonly header: Omit<RepeatSpec, "carried" | "calls">;
  readonly initial: readonly View[];
  readonly states: readonly View[];
  /** The calls that read the scanned inputs. */
  readonly reads: readonly KernelCall[];
  readonly body: InlinedBody;
  /** Where each slice goes. The axes count from the front. */
  readonly writes: readonly Walk[];
  /** How many slices the stacked outputs have room for. */
  readonly capacity: D.Dim;
}

/** A state is stored as the outputs of the body are. */
const stateFor = (plan: PlanBuilder, initial: View) =>
  plan.allocate(initial.dtype, initial.shape, { order: D.axisOrder(initial), role: "output" });

function isAlwaysTrue(plan: PlanBuilder, { buffer }: View): boolean {
  const source = plan.sourceOf(buffer);
  return source instanceof Weight && source.size === 1 && Boolean(source.tensor().get());
}

/** Adds the calls of a loop, and gives its stacked outputs. */
function addLoop(site: ControlSite, { header, initial, states, reads, ...rest }: Turns): View[] {
  const { plan, values } = site.context;
  const body = updatedInPlace(rest.body, states);
  const slices = body.outputs.slice(states.length);
  const stacks = slices.map(({ dtype, shape }, slot) =>
    plan.allocate(dtype, shape.toSpliced(rest.writes[slot].axis, 0, rest.capacity), { role: "output" }),
  );
  const ending = callsFor(site, () => {
    for (const [slot, updates] of slices.entries()) {
      plan.add({ kind: "scatter", updates, output: entryAt(header.turn, stacks[slot], rest.writes[slot]) });
    }
    assignStates(plan, states, body.outputs);
  });
  const calls = [...reads, ...body.calls, ...ending];
  const written = new Set(calls.flatMap((call) => kernelAccesses(call).writes));
  const carried = [...states, ...stacks, ...body.filled].filter(({ buffer }) => written.has(buffer));
  for (const [slot, state] of states.entries()) plan.copy(initial[slot], state);
  plan.add({ kind: "repeat", ...header, carried, calls });
  values.flush([site.node]);
  return stacks;
}

/** The body, with its first outputs checked against the states. */
const keepingShapes = (site: ControlSite, body: InlinedBody, states: readonly View[]): InlinedBody => ({
  ...body,
  outputs: body.outputs.map((output, slot) => (slot < states.length ? shapedLike(site, states[slot], output) : output)),
});

/** A size as an int64 in a buffer. */
function scalarOf({ context: { plan, values } }: ControlSite, size: D.Dim): View {
  if (typeof size === "number") return plan.viewOf(Weight.of(Tensor.scalar(size, "int64")));
  const view = plan.allocate("int64", []);
  values.fill(view, [size]);
  return view;
}

/**
 * Adds a loop whose number of turns, the symbol `count`, is known only afterwards. It gets a segment of its own, which
 * runs again with more room if the loop fills its stacked outputs.
 */
function addUncountedLoop(site: ControlSite, turns: Omit<Turns, "capacity">, count: D.Dim): View[] {
  const { plan, values } = site.context;
  const { header } = turns;
  const elements = D.sum(turns.body.outputs.slice(turns.states.length).map(({ shape }) => D.product(shape)));
  const scale = D.fresh("data");
  const room = D.ceilDiv(D.mul(scale, FIRST_ROOM), D.max(elements, 1));
  // With room for one turn more than it may run, a loop never fills its outputs.
  const capacity = header.maxTurns === undefined ? room : D.min(room, D.add(header.maxTurns, 1));
  let stacks: View[] = [];
  const used = values.withRoom(scale, () => {
    const limit = plan.allocate("int64", []);
    const inputs = [header.limit, scalarOf(site, capacity)];
    plan.add({ kind: "pointwise", formula: F.min(F.input(0, "int64"), F.input(1, "int64")), inputs, output: limit });
    values.flush([site.node]);
    stacks = addLoop(site, { ...turns, header: { ...header, limit }, capacity });
    return { capacity, used: values.download(header.turn) };
  });
  values.bind([{ symbol: count, value: used, element: 0 }]);
  return stacks.map((stack) => ({ ...stack, shape: stack.shape.with(0, count) }));
}

/** The condition is carried as a state before the others. */
export const lowerLoop: ControlLowering = (site) => {
  const { context, node } = site;
  const { model, plan, values } = context;
  const op = contextOf(model, node);
  const graph = op.body("body");
  const factOf = ({ outlet }: Port) => graph.fact(outlet);
  requireNoConflict(graph.inputs.slice(2).map(factOf), graph.outputs.slice(1).map(factOf));
  const limit = op.has(0) ? asScalar(values.view(node.input(0)), "int64") : plan.viewOf(Weight.of(NO_LIMIT));
  const entered = op.has(1) ? asScalar(values.view(node.input(1)), "bool") : alwaysTrue(plan);
  const initial = [entered, ...node.inputs.slice(2).map((source) => values.view(known(source)))];
  const states = initial.map((view) => stateFor(plan, view));
  const turn = plan.allocate("int64", []);
  const inlined = inlineBody(site, graph, [
    D.broadcastLayout(turn, counterShape(graph, 0)),
    Weight.of(Tensor.from([1], counterShape(graph, 1), "bool")),
    ...states.slice(1),
  ]);
  const given = asScalar(inlined.outputs[0], "bool");
  const again = isAlwaysTrue(plan, given) ? states[0] : given;
  const body = keepingShapes(site, { ...inlined, outputs: inlined.outputs.with(0, again) }, states);
  const slices = body.outputs.slice(states.length);
  const writes = slices.map(() => FORWARDS);
  const [trips] = op.has(0) ? op.dims(0) : [];
  const isBounded = trips !== undefined && values.areBound([trips]) && !D.knownAtMost(D.MAX_SIZE, trips);
  const maxTurns = isBounded ? D.max(trips, 0) : undefined;
  const header = { turn, limit, condition: states[0], maxTurns, mayBreak: again !== states[0] };
  // It is too late to decline once the loop has started a segment.
  plan.require("repeat", { kind: "repeat", ...header, carried: [], calls: body.calls });
  const turns = { header, initial, states, reads: [], body, writes };
  const count = slices.length > 0 ? known(node.outputs[states.length - 1].fact.shape)[0] : 0;
  if (values.areBound([count])) return [...states.slice(1), ...addLoop(site, { ...turns, capacity: count })];

  if (site.isNested) decline("the size of its stacked outputs depends on data");
  if (!D.asSymbol(count)) decline("the number of its turns has no symbol");
  return [...states.slice(1), ...addUncountedLoop(site, turns, count)];
};

export const lowerScan: ControlLowering = (site) => {
  const { context, node } = site;
  const { model, plan, values } = context;
  const op = contextOf(model, node);
  if (op.version < 9) decline("it scans each row of a batch by itself");
  const { body: graph, stateCount, ...walks } = planOf(op);
  const inputs = node.inputs.map((source) => values.view(known(source)));
  const initial = inputs.slice(0, stateCount);
  const states = initial.map((view) => stateFor(plan, view));
  const turn = plan.allocate("int64", []);
  const fromFront = (walk: Walk, rank: number) => ({ ...walk, axis: op.axis(walk.axis, rank) });
  const entries = inputs
    .slice(stateCount)
    .map((whole, slot) => entryAt(turn, whole, fromFront(walks.reads[slot], whole.shape.length)));
  const scanned = entries.map(({ base }) => plan.allocate(base.dtype, base.shape, { order: D.axisOrder(base) }));
  const reads = callsFor(site, () => {
    for (const [slot, input] of entries.entries()) plan.add({ kind: "gather", input, output: scanned[slot] });
  });
  const body = keepingShapes(site, inlineBody(site, graph, [...states, ...scanned]), states);
  const writes = walks.writes.map((walk, slot) => fromFront(walk, body.outputs[stateCount + slot].shape.length + 1));
  const capacity = entries[0].lookups[0].extent;
  const limit = scalarOf(site, capacity);
  const header = { turn, limit, condition: alwaysTrue(plan), maxTurns: capacity, mayBreak: false };
  return [...states, ...addLoop(site, { header, initial, states, reads, body, writes, capacity })];
};
