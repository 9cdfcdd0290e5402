/** A Loop reads (count, condition, state…). Its body takes (iteration, condition, state…) and gives (condition, state…, slices…). */
import { Fact } from "../../src/graph/fact.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Model } from "../../src/graph/model.ts";
import type { Node } from "../../src/graph/node.ts";
import { isStructural } from "../../src/graph/op.ts";
import { isSafeToSpeculate } from "../../src/ops/traits.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { range } from "../../src/tensor/shape.ts";
import { positivity } from "../shapes/positive.ts";
import { analysedBody, captured, Draft, isOuter } from "./bodies.ts";

/** The results on which something outside, or the loop's own end, depends. */
function neededResults(body: Model, stateCount: number, read: readonly number[]): Set<number> {
  const needed = new Set(read);
  const stateOf = new Map(range(stateCount).map((i) => [body.inputs[2 + i].outlet, i]));
  const outlets = new Set([-1, ...read].map((i) => body.outputs[1 + i].outlet));
  for (const outlet of outlets) {
    for (const source of body.node(outlet.node).sources()) outlets.add(source);
    const state = stateOf.get(outlet);
    if (state === undefined) continue;
    needed.add(state);
    outlets.add(body.outputs[1 + state].outlet);
  }
  return needed;
}

export const pruneLoop = rule({
  name: "prune-loop",
  equation:
    "a loop = the same without the results that nothing needs, and with each value that it never changes captured",
  exact: true,
  on: ["Loop"],
  rewrite(node, patch) {
    const body = analysedBody(node, "body", patch);
    const state = range(node.inputs.length - 2);
    const invariant = state.filter((i) => {
      const next = body.outputs[1 + i].outlet;
      const isSame = next === body.inputs[2 + i].outlet || captured(body, next, node.captures) === node.input(2 + i);
      return isSame && patch.fact(node.input(2 + i)).kind === "tensor";
    });
    const results = range(node.outputs.length);
    const read = results.filter((i) => !invariant.includes(i) && patch.model.isRead(node.output(i)));
    const needed = neededResults(body, state.length, read);
    const kept = results.filter((i) => needed.has(i) && !invariant.includes(i));
    if (kept.length === results.length) return;
    for (const i of invariant) patch.shunt(node.output(i), node.input(2 + i));
    if (read.length === 0) return patch;
    const draft = new Draft(node, ["body"], patch);
    const [edited] = draft.bodies;
    for (const i of invariant) draft.capture(edited, edited.inputs[2 + i].outlet, node.input(2 + i));
    const slots = [0, 1, ...kept.filter((i) => i < state.length).map((i) => 2 + i)];
    edited.inputs = slots.map((slot) => edited.inputs[slot]);
    edited.outputs = [-1, ...kept].map((i) => edited.outputs[1 + i]);
    const outputs = draft.stage(
      slots.map((slot) => node.inputs[slot]),
      kept.length,
    );
    for (const [index, i] of kept.entries()) patch.shunt(node.output(i), outputs[index]);
    return patch;
  },
});

function surelyRuns(node: Node, patch: Rewriter): boolean {
  const isOpenGate = (gate: OutletId | undefined) => {
    if (!gate) return true;
    const constant = patch.constantAt(gate);
    return constant
      ? Number(constant.tensor().data[0]) > 0
      : positivity(patch)(Fact.valuesOf(patch.fact(gate))?.[0] ?? 0);
  };
  return node.inputs.slice(0, 2).every(isOpenGate);
}

export const hoistInvariants = rule({
  name: "hoist-invariants",
  equation: "loop(f(state, g(x))) = let y = g(x) in loop(f(state, y)), where the loop runs or g cannot fail",
  exact: true,
  on: ["Loop"],
  rewrite(node, patch) {
    const runs = surelyRuns(node, patch);
    const canMove = (body: Model, inner: Node) =>
      !isStructural(inner.op) &&
      inner.op.deterministic &&
      inner.unsupported === undefined &&
      inner.sources().every((source) => isOuter(body, source)) &&
      // A captured output would cost an Identity.
      !inner.outputs.some(({ id }) => body.isOutput(id)) &&
      (runs || (isSafeToSpeculate(inner.op) && inner.outputs[0].fact.shape !== undefined));
    const body = analysedBody(node, "body", patch);
    if (!body.order().some((inner) => canMove(body, inner))) return;
    const draft = new Draft(node, ["body"], patch);
    const [edited] = draft.bodies;
    const outside = (source: OutletId) => draft.outside(edited, source);
    for (const inner of edited.order()) {
      if (!canMove(edited, inner)) continue;
      const inputs = inner.inputs.map((input) => input && outside(input));
      const results = patch.copy(inner, inputs, inner.captures.map(outside));
      for (const [slot, result] of results.entries()) draft.capture(edited, inner.output(slot), result);
    }
    return patch.replaceAll(node, draft.stage(node.inputs, node.outputs.length));
  },
});

export const copyConstantResult = rule({
  name: "copy-constant-result",
  equation: "a body that gives a captured scalar constant = one that holds the scalar, which needs no Identity",
  exact: true,
  on: ["Capture"],
  rewrite(node, patch) {
    const weight = patch.constantAt(node.output());
    return weight?.size === 1 && patch.model.isOutput(node.output())
      ? patch.replace(node, patch.constant(weight))
      : undefined;
  },
});
