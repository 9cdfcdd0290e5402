/**
 * A loop on the device does once what no turn changes. For a loop that the host runs, that work has to leave the body, or
 * each turn would pay for a whole captured tensor where it reads one row.
 */
import type { CheckedPremises } from "../../src/analysis/premises.ts";
import * as D from "../../src/dims/index.ts";
import { Fact } from "../../src/graph/fact.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Model } from "../../src/graph/model.ts";
import type { Node } from "../../src/graph/node.ts";
import { isStructural } from "../../src/graph/op.ts";
import { isSafeToSpeculate } from "../../src/ops/traits.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { type Rule, rule } from "../../src/rewrite/rule.ts";
import { analysedBody, Draft, isOuter, variesInShape } from "../control/bodies.ts";

/** The nodes that read only outer values and each other's, in order. Unless a turn `runs`, none of them may fail. */
function invariantNodes(body: Model, runs: boolean): Set<Node> {
  const found = new Set<Node>();
  const isInvariant = (source: OutletId) => isOuter(body, source) || found.has(body.node(source.node));
  for (const node of body.order()) {
    const { op, unsupported, outputs } = node;
    const isSafe = runs || (isSafeToSpeculate(op) && outputs[0].fact.shape !== undefined);
    const canMove = !isStructural(op) && op.deterministic && unsupported === undefined && isSafe;
    if (canMove && node.sources().every(isInvariant)) found.add(node);
  }
  return found;
}

/**
 * What the invariant nodes give to the others. A body works out for itself what follows from weights, which it does at
 * load, and what follows from sizes, which it would not know of a capture.
 */
function worthCapturing(body: Model, invariant: ReadonlySet<Node>): OutletId[] {
  const fromData = new Set<Node>();
  const isData = (source: OutletId) => {
    const { constant, values, ratios } = body.fact(source);
    return !(constant || values || ratios) && (isOuter(body, source) || fromData.has(body.node(source.node)));
  };
  for (const node of invariant) if (node.sources().some(isData)) fromData.add(node);
  const isReadByOthers = (outlet: OutletId) =>
    body.outlet(outlet).successors.some(({ node }) => !invariant.has(body.node(node)));
  return [...fromData]
    .flatMap(({ outputs }) => outputs.map(({ id }) => id))
    .filter((id) => isData(id) && isReadByOthers(id));
}

/** Whether the first turn runs, if need be by a premise on the sizes. */
function isEntered(loop: Node, patch: Rewriter, premises: CheckedPremises): boolean {
  const gates = loop.inputs.slice(0, 2).map((gate) => {
    const constant = patch.constantAt(gate);
    if (constant) return Number(Number(constant.tensor().get()) > 0);
    return gate ? (Fact.valuesOf(patch.fact(gate))?.[0] ?? 0) : 1;
  });
  return !gates.includes(0) && gates.every((gate) => D.knownAtMost(1, gate) || premises.grants(1, gate));
}

export const hoistFromHostLoops = (premises: CheckedPremises): Rule =>
  rule({
    name: "hoist-from-host-loops",
    equation: "loop(f(state, g(x))) = let y = g(x) in loop(f(state, y)), where the shapes in the body vary",
    exact: true,
    on: ["Loop"],
    rewrite(node, patch) {
      const original = analysedBody(node, "body", patch);
      const hasWork = (runs: boolean) => worthCapturing(original, invariantNodes(original, runs)).length > 0;
      if (!variesInShape(node, original, patch) || !hasWork(true)) return undefined;
      const runs = isEntered(node, patch, premises);
      if (!hasWork(runs)) return undefined;
      const draft = new Draft(node, ["body"], patch);
      const [body] = draft.bodies;
      const invariant = invariantNodes(body, runs);
      const copies = new Map<OutletId, OutletId>();
      const outside = (source: OutletId) => copies.get(source) ?? draft.outside(body, source);
      for (const inner of invariant) {
        const results = patch.copy(
          inner,
          inner.inputs.map((input) => input && outside(input)),
        );
        for (const [slot, result] of results.entries()) copies.set(inner.output(slot), result);
      }
      for (const outlet of worthCapturing(body, invariant)) draft.capture(body, outlet, outside(outlet));
      return patch.replaceAll(node, draft.stage(node.inputs, node.outputs.length));
    },
  });
