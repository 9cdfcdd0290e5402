/** Holds rules back from every QuantizeLinear and DequantizeLinear, whose places tell TensorRT what to run in int8. */
import type { OutletId } from "../src/graph/ids.ts";
import type { Node } from "../src/graph/node.ts";
import { bodiesOf, captureSlot, graphsOf, isOp, isStructural, opName } from "../src/graph/op.ts";
import { Patch } from "../src/graph/patch.ts";
import { definitionOf } from "../src/ops/registry.ts";
import { onlyMoves } from "../src/ops/traits.ts";
import type { Sweep } from "../src/rewrite/rewriter.ts";
import type { Rule } from "../src/rewrite/rule.ts";
import { removeDead } from "./clean/dead.ts";
import { removeIdentity } from "./clean/identities.ts";
import { inlineFunctions } from "./control/functions.ts";
import { inlineDecidedIf } from "./control/index.ts";

/** These leave each node that runs between the same neighbours. */
const HARMLESS: readonly Rule[] = [removeDead, removeIdentity, inlineFunctions, inlineDecidedIf];

const isQuantisation = ({ op }: Node) => definitionOf(op)?.marksQuantisation === true;

const holdsQuantisation = (node: Node) =>
  isQuantisation(node) ||
  bodiesOf(node.op).some((body) => graphsOf(body).some(({ nodes }) => nodes.some(isQuantisation)));

/** Whether a node is a quantisation node, or stands in a body for the value of one outside. */
function givesQuantised(node: Node, { owner }: Sweep): boolean {
  const slot = captureSlot(node.op);
  if (slot === undefined || !owner) return isQuantisation(node);
  return givesQuantised(owner.sweep.model.node(owner.node.captures[slot].node), owner.sweep);
}

/** The ways in which these nodes read the values of quantisation nodes, as text that can be compared. */
function readings(patch: Patch, sweep: Sweep, nodes: readonly Node[]): string[] {
  return nodes.flatMap((node) =>
    node
      .sources()
      .flatMap((source, slot) =>
        givesQuantised(patch.node(source.node), sweep) ? `${source} ${opName(node.op)} ${slot}` : [],
      ),
  );
}

/** Whether a node that only moves elements would come between a quantisation node and the one that computes its input. */
function separates(patch: Patch, from: OutletId, to: OutletId): boolean {
  const before = patch.node(from.node).op;
  const after = patch.node(to.node).op;
  if (isStructural(after) || onlyMoves(before) || !onlyMoves(after)) return false;
  return patch.outlet(from).successors.some(({ node, slot }) => slot === 0 && isQuantisation(patch.node(node)));
}

function disturbsQuantisation(patch: Patch, sweep: Sweep): boolean {
  const { added, removed } = patch.forecast();
  if (added.some(holdsQuantisation) || removed.some(holdsQuantisation)) return true;
  for (const [from, to] of patch.replacements) {
    if ([from, to].some(({ node }) => givesQuantised(patch.node(node), sweep))) return true;
    if (separates(patch, from, to)) return true;
  }
  // A node that reads only the shape takes no part in the quantised computation.
  const valueReadings = (nodes: readonly Node[]) => {
    const readers = nodes.filter(({ op }) => !isOp(op, "Shape", "Size"));
    return readings(patch, sweep, readers).sort().join();
  };
  return valueReadings(added) !== valueReadings(removed);
}

/** The rule, declining wherever it would add, remove or move such a node, or change what kinds of node read one. */
export function keepingQuantisation(rule: Rule): Rule {
  if (HARMLESS.includes(rule)) return rule;
  return {
    ...rule,
    rewrite(node, rewriter) {
      const patch = rule.rewrite(node, rewriter);
      return patch instanceof Patch && disturbsQuantisation(patch, rewriter.sweep) ? undefined : patch;
    },
  };
}
