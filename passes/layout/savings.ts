/** The measure by which layout rules make progress: fewer nodes, and of as many nodes, fewer Transposes. */
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp, isStructural } from "../../src/graph/op.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";

export const TRANSPOSE_COST = 1 + 2 ** -10;

/** Rules that look at the readers of a value pass over one with more than this, which keeps their cost linear. */
export const MAX_READERS = 32;

function costOf({ op }: Node): number {
  if (isStructural(op) || isOp(op, "Constant", "Identity")) return 0;
  return isOp(op, "Transpose") ? TRANSPOSE_COST : 1;
}

/** The cost of the nodes that a patch leaves unread, less that of the staged nodes that it needs. */
function savingsOf(patch: Rewriter): number {
  const { added, removed } = patch.forecast();
  const total = (nodes: readonly Node[]) => nodes.reduce((sum, node) => sum + costOf(node), 0);
  return total(removed) - total(added);
}

/** The patch, if it makes progress. */
export const ifCheaper = (patch: Rewriter): Rewriter | undefined => (savingsOf(patch) > 0 ? patch : undefined);

/** The nodes that read a value, each once. None where they are too many to look at. */
export function readersOf(patch: Rewriter, outlet: OutletId): Node[] {
  const { successors } = patch.outlet(outlet);
  if (successors.length === 1) return [patch.node(successors[0].node)];
  const ids = successors.length > MAX_READERS ? [] : successors.map(({ node }) => node);
  return [...new Set(ids)].sort((a, b) => a - b).map((id) => patch.node(id));
}
