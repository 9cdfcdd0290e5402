/**
 * An accumulator is a state of a Loop that each turn adds to or writes into, and that nothing else in the body reads. As a stacked
 * output it is not copied on every turn, and it leaves the body with fixed sizes, so that the loop can run on the device.
 */

import { contextOf } from "../../src/analysis/node-context.ts";
import type { CheckedPremises } from "../../src/analysis/premises.ts";
import * as D from "../../src/dims/index.ts";
import { dependsOnData, Fact } from "../../src/graph/fact.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Model } from "../../src/graph/model.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import { known } from "../../src/ops/context.ts";
import { concatAxis } from "../../src/ops/layout/joins.ts";
import { dropsSplitAxis } from "../../src/ops/sequence/pieces.ts";
import { makeOp, NEWEST_OPSET } from "../../src/ops/spell.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { type Rule, rule } from "../../src/rewrite/rule.ts";
import { range } from "../../src/tensor/shape.ts";
import { analysedBody, copyOf, Draft, isFixedIn, portOf, variesInShape } from "../control/bodies.ts";

/** The first opset in which a Loop can carry a sequence. */
const SEQUENCES_AS_STATE = 13;

interface Accumulator {
  /** Its position among the states. */
  readonly state: number;
  /** The node of the body that takes the state as its first input, and gives the next. */
  readonly update: Node;
}

/** The one node that reads a value, seen through Identity, or "output" if only the body's caller does. Ops of the `ignored` types do not count. */
function soleReader(body: Model, outlet: OutletId, ignored: readonly string[] = []): Node | "output" | undefined {
  const successors = body.outlet(outlet).successors.filter(({ node }) => !isOp(body.node(node).op, ...ignored));
  const ports = body.outputs.filter((port) => port.outlet === outlet);
  if (successors.length + ports.length !== 1) return undefined;
  if (ports.length === 1) return "output";
  const reader = body.node(successors[0].node);
  if (successors[0].slot !== 0) return undefined;
  return isOp(reader.op, "Identity") ? soleReader(body, reader.output(), ignored) : reader;
}

function accumulatorsOf(loop: Node, body: Model, type: string, ignored?: readonly string[]): Accumulator[] {
  return range(loop.inputs.length - 2).flatMap((state) => {
    let next = body.outputs[1 + state].outlet;
    while (isOp(body.node(next.node).op, "Identity")) next = body.node(next.node).input();
    const update = body.node(next.node);
    const isChain =
      soleReader(body, body.inputs[2 + state].outlet, ignored) === update && soleReader(body, next) === "output";
    return isChain && isOp(update.op, type) ? { state, update } : [];
  });
}

/** The shape of a value of the body, if it is the same on every turn. */
const fixedShape = (loop: Node, { dtype, shape }: Fact, patch: Rewriter): readonly D.Dim[] | undefined =>
  dtype && shape?.every(isFixedIn(loop, patch)) ? shape : undefined;

/**
 * Stages the loop with values of the body as stacked outputs in place of a state, and returns those outputs. Whatever
 * still reads the state reads its first value.
 */
function stackedInstead(loop: Node, state: number, slices: readonly OutletId[], patch: Rewriter): OutletId[] {
  const draft = new Draft(loop, ["body"], patch);
  const [body] = draft.bodies;
  const original = analysedBody(loop, "body", patch);
  const ports = slices.map(({ node, slot }) => portOf(body, copyOf(original.node(node), original, body).output(slot)));
  draft.capture(body, body.inputs[2 + state].outlet, loop.input(2 + state));
  body.inputs = body.inputs.toSpliced(2 + state, 1);
  body.outputs = [...body.outputs.toSpliced(1 + state, 1), ...ports];
  const outputs = draft.stage(loop.inputs.toSpliced(2 + state, 1), body.outputs.length - 1);
  for (const { id } of loop.outputs.toSpliced(state, 1)) patch.shunt(id, known(outputs.shift()));
  return outputs;
}

/** Moves the first axis of a stack to `axis`. */
const stackedAlong = (patch: Rewriter, stack: OutletId, axis: number): OutletId =>
  patch.transpose(stack, range(patch.shape(stack).length).slice(1).toSpliced(axis, 0, 0));

/** The entries of a stack, joined along one of their own axes. */
function joinedAlong(patch: Rewriter, stack: OutletId, axis: number): OutletId {
  const sizes = (start: number, end?: number) => patch.op("Shape", [stack], { start, end });
  const length = patch.op("Mul", [sizes(0, 1), sizes(axis + 1, axis + 2)]);
  const shape = patch.op("Concat", [sizes(1, axis + 1), length, sizes(axis + 2)], { axis: 0 });
  return patch.op("Reshape", [stackedAlong(patch, stack, axis), shape], { allowzero: 1 });
}

const stackAppendedItems = rule({
  name: "stack-appended-items",
  equation: "loop(list → insert(list, y)) = unbind(concat(stack(list), loop(→ y))), where all items have one shape",
  exact: true,
  on: ["Loop"],
  rewrite(node, patch) {
    const body = analysedBody(node, "body", patch);
    for (const { state, update } of accumulatorsOf(node, body, "SequenceInsert")) {
      const item = body.fact(update.input(1));
      const shape = update.inputs[2] ? undefined : fixedShape(node, item, patch);
      const first = patch.producer(node, 2 + state, "SequenceEmpty", "SequenceConstruct")?.sources();
      if (!shape || !first?.every((source) => D.sameDims(patch.shape(source), shape))) continue;
      const [stack] = stackedInstead(node, state, [update.input(1)], patch);
      const rows = first.map((source) => patch.op("Unsqueeze", [source], { axes: [0] }));
      const whole = rows.length > 0 ? patch.op("Concat", [...rows, stack], { axis: 0 }) : stack;
      return patch.shunt(node.output(state), patch.op("SplitToSequence", [whole], { axis: 0, keepdims: 0 }));
    }
    return undefined;
  },
});

/** Stages the loop with a sequence of parts in place of the state, and returns that sequence. */
function listedInstead(loop: Node, { state, update }: Accumulator, patch: Rewriter): OutletId {
  const draft = new Draft(loop, ["body"], patch);
  const [body] = draft.bodies;
  const append = copyOf(update, analysedBody(loop, "body", patch), body);
  append.op = makeOp("SequenceInsert", {}, NEWEST_OPSET);
  // An Identity of an old opset would not take a sequence, and the ports declare a tensor.
  const { outlet } = body.inputs[2 + state];
  body.reroute(append.input(), outlet);
  body.inputs = body.inputs.with(2 + state, { name: body.inputs[2 + state].name, outlet });
  body.outputs = body.outputs.with(1 + state, { name: body.outputs[1 + state].name, outlet: append.output() });
  const list = patch.op("SequenceConstruct", [loop.input(2 + state)]);
  const outputs = draft.stage(loop.inputs.with(2 + state, list), loop.outputs.length);
  for (const { id } of loop.outputs.toSpliced(state, 1)) patch.shunt(id, outputs[id.slot]);
  return outputs[state];
}

const joinAfterLoop = rule({
  name: "join-after-loop",
  equation: "loop(x → concat(x, y)) = concat(x, y of each turn)",
  exact: true,
  on: ["Loop"],
  rewrite(node, patch) {
    const body = analysedBody(node, "body", patch);
    for (const { state, update } of accumulatorsOf(node, body, "Concat")) {
      if (update.inputs.length !== 2) continue;
      const axis = concatAxis(contextOf(body, update));
      const initial = node.input(2 + state);
      const shape = fixedShape(node, body.fact(update.input(1)), patch);
      let joined: OutletId;
      if (shape && D.sameDims(shape.with(axis, 0), patch.shape(initial).with(axis, 0))) {
        const parts = joinedAlong(patch, stackedInstead(node, state, [update.input(1)], patch)[0], axis);
        joined = patch.op("Concat", [initial, parts], { axis });
      } else if (node.op.version >= SEQUENCES_AS_STATE) {
        joined = patch.op("ConcatFromSequence", [listedInstead(node, { state, update }, patch)], { axis });
      } else continue;
      patch.node(joined.node).notes = update.notes;
      return patch.shunt(node.output(state), joined);
    }
    return undefined;
  },
});

/** A loop on the device scatters in place. One that the host runs would copy the whole state on every turn. */
const scatterAfterLoop = rule({
  name: "scatter-after-loop",
  equation: "loop(x → scatter(x, i, y)) = scatter(x, i of each turn, y of each turn)",
  exact: true,
  on: ["Loop"],
  rewrite(node, patch) {
    const body = analysedBody(node, "body", patch);
    const isFixed = (outlet: OutletId) => fixedShape(node, body.fact(outlet), patch) !== undefined;
    const found = accumulatorsOf(node, body, "ScatterND", ["Shape", "Size"]).find(({ update }) =>
      update.sources().every(isFixed),
    );
    // Without a trip count, the updates might come to far more memory than the state.
    const [trips] = known(Fact.valuesOf(patch.fact(known(node.inputs[0]))));
    if (!found || dependsOnData(trips) || !variesInShape(node, body, patch)) return undefined;
    const { state, update } = found;
    const stacks = stackedInstead(node, state, update.sources().slice(1), patch);
    return patch.shunt(node.output(state), patch.copy(update, [node.input(2 + state), ...stacks])[0]);
  },
});

/** Joining no items is an error, so the rule needs the premise that there is one. */
const joinUnboundRows = (premises: CheckedPremises): Rule =>
  rule({
    name: "join-unbound-rows",
    equation: "concat_from_sequence(unbind(x)) = reshape(transpose(x))",
    exact: true,
    on: ["ConcatFromSequence"],
    rewrite(node, patch) {
      const split = known(patch.producer(node, 0, "SplitToSequence"));
      const [unbind, join] = [patch.read(split), patch.read(node)];
      if (unbind.has("split") || !dropsSplitAxis(unbind) || unbind.int("axis") !== 0) return undefined;
      const [count, ...shape] = patch.shape(split.input());
      const isStacked = join.flag("new_axis");
      const axis = join.axis(join.int("axis"), shape.length + Number(isStacked));
      if (!D.knownAtMost(1, count) && !premises.grants(1, count)) return undefined;
      return patch.replace(node, (isStacked ? stackedAlong : joinedAlong)(patch, split.input(), axis));
    },
  });

export const accumulatorRules = (premises: CheckedPremises): Rule[] => [
  stackAppendedItems,
  joinAfterLoop,
  scatterAfterLoop,
  joinUnboundRows(premises),
];
