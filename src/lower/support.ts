import { printable, quote, UnsupportedError } from "../errors.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf, opName } from "../graph/op.ts";

/** The needed nodes of an analysed model that tgc cannot run, in bodies too. */
export function unsupportedNodes(model: Model): Node[] {
  return model
    .order()
    .flatMap((node) => (node.unsupported === undefined ? bodiesOf(node.op).flatMap(unsupportedNodes) : [node]));
}

/** Refuses an analysed model that cannot run, listing all that is missing at once. */
export function requireSupport(model: Model): void {
  const byReason = new Map<string, Node[]>();
  for (const node of unsupportedNodes(model)) {
    const reason = `${printable(opName(node.op))}: ${node.unsupported}`;
    const nodes = byReason.get(reason) ?? [];
    byReason.set(reason, nodes);
    nodes.push(node);
  }
  if (byReason.size === 0) return;
  const lines = [...byReason].map(
    ([reason, [first, ...more]]) =>
      `  ${reason} (node ${quote(first.label)}${more.length ? ` and ${more.length} more` : ""})`,
  );
  throw new UnsupportedError(["this model has operators that tgc cannot run:", ...lines].join("\n"));
}
