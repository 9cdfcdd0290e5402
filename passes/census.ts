import { calledFunction } from "../src/analysis/functions.ts";
import type { Model } from "../src/graph/model.ts";
import { bodiesOf, isOp, isStructural, opName } from "../src/graph/op.ts";

/** Nodes by op type, through bodies and function calls. Constants are data, and do not count. */
export function countOps(model: Model): Map<string, number> {
  const counts = new Map<string, number>();
  const visit = (graph: Model) => {
    for (const { op } of graph.nodes) {
      const callee = calledFunction(model.functions, op);
      if (callee) visit(callee.body);
      else if (!isStructural(op) && !isOp(op, "Constant")) counts.set(opName(op), (counts.get(opName(op)) ?? 0) + 1);
      bodiesOf(op).forEach(visit);
    }
  };
  visit(model);
  return counts;
}
