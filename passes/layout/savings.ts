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
  const { model, replacements } = patch;
  const isStaged = (outlet: OutletId) => outlet.node >= model.nextId;
  const usesBefore = (outlet: OutletId) =>
    isStaged(outlet) ? 0 : model.outlet(outlet).successors.length + Number(model.isOutput(outlet));
  const changes = new Map<OutletId, number>();
  const change = (outlet: OutletId, by: number) => changes.set(outlet, (changes.get(outlet) ?? 0) + by);
  const isRead = ({ outputs }: Node) => outputs.some(({ id }) => usesBefore(id) + (changes.get(id) ?? 0) > 0);

  const live = new Set<Node>();
  for (const [from, to] of replacements) {
    change(from, -usesBefore(from));
    change(to, usesBefore(from));
    if (isStaged(to)) live.add(patch.node(to.node));
  }
  for (const node of live) {
    for (const source of node.sources()) {
      change(source, 1);
      if (isStaged(source)) live.add(patch.node(source.node));
    }
  }
  let savings = -[...live].reduce((total, node) => total + costOf(node), 0);
  const dead = new Set<Node>();
  const pending = [...replacements].flat();
  for (let outlet = pending.pop(); outlet; outlet = pending.pop()) {
    const node = patch.node(outlet.node);
    if (dead.has(node) || isRead(node)) continue;
    dead.add(node);
    savings += costOf(node);
    for (const source of node.sources()) {
      const current = isStaged(outlet) ? source : (replacements.get(source) ?? source);
      change(current, -1);
      pending.push(current);
    }
  }
  return savings;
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
