/** Finds the ops that only work out sizes or constants. Exporters write many, and they hide the flow of the data. */
import type { NodeData } from "../../protocol.ts";
import { append, type ModelIndex } from "./model-index.ts";

const isSideComputation = ({ outputs, fault }: NodeData) =>
  fault === undefined && outputs.length > 0 && outputs.every(({ fact }) => fact.values || fact.isConstant);

/**
 * Sets of such ops, by the last op of each. No other op of a set is read from outside it, so folding a set into one box
 * makes no cycle. `ops` are in topological order.
 */
export function sideComputations(ops: readonly NodeData[], index: ModelIndex): Map<NodeData, NodeData[]> {
  const lastOf = new Map<NodeData, NodeData>();
  const sets = new Map<NodeData, NodeData[]>();
  for (const node of ops.filter(isSideComputation).reverse()) {
    const lasts = new Set(node.outputs.flatMap(({ id }) => index.readers(id).map((reader) => lastOf.get(reader))));
    const last = (lasts.size === 1 && [...lasts][0]) || node;
    lastOf.set(node, last);
    append(sets, last, node);
  }
  for (const set of sets.values()) set.reverse();
  return sets;
}
