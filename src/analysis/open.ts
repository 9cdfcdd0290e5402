/** Traces each outlet whose type or shape is open back to the node at which it became so. */
import { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import type { Node, Outlet } from "../graph/node.ts";
import { bodiesOf, isOp, isStructural } from "../graph/op.ts";

export interface Opening {
  readonly node: Node;
  readonly reason: string;
  /** In evaluation order. */
  readonly outlets: Outlet[];
}

function reasonFor(model: Model, node: Node, { dtype, shape, kind }: Fact): string {
  const part = kind && kind !== "tensor" ? "items" : !dtype ? "type" : !shape ? "rank" : "sizes";
  if (isStructural(node.op)) return `the model does not declare its ${part}`;
  if (node.unsupported !== undefined) return node.unsupported;
  if (isOp(node.op, "If")) return `its branches do not settle the ${part} of its output`;
  if (bodiesOf(node.op).length > 0) return `its iterations do not settle the ${part} of its output`;
  const readsData = node.inputs.slice(1).some((id) => id && !model.fact(id).constant && !model.fact(id).values);
  return `the ${part} of its output cannot be told ${readsData ? "without the contents" : "from the shapes"} of its inputs`;
}

/** Of the top-level graph of an analysed model. */
export function openings(model: Model): Opening[] {
  const origins = new Map<Outlet, Opening>();
  for (const node of model.order("all")) {
    const open = node.outputs.filter(({ name, fact }) => name !== undefined && !Fact.isComplete(fact));
    if (open.length === 0) continue;
    const sources = node.unsupported === undefined ? node.sources() : [];
    const inherited = sources.map((source) => origins.get(model.outlet(source))).find(Boolean);
    const opening = inherited ?? { node, reason: reasonFor(model, node, open[0].fact), outlets: [] };
    for (const outlet of open) {
      opening.outlets.push(outlet);
      origins.set(outlet, opening);
    }
  }
  return [...new Set(origins.values())];
}
