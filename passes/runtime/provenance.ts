/** Keeps track of which of the user's nodes each node stands for, so that an error in a run names a node of the file. */
import type { Model } from "../../src/graph/model.ts";
import type { Node } from "../../src/graph/node.ts";
import { graphsOf, opName } from "../../src/graph/op.ts";
import type { Patch } from "../../src/graph/patch.ts";
import type { Pass, Rule } from "../../src/rewrite/rule.ts";

/** Notes each node's present name and op. Copies of the node keep the note. */
export function noteAsWritten(model: Model): void {
  for (const node of graphsOf(model).flatMap(({ nodes }) => nodes)) {
    node.notes = { ...node.notes, writtenAs: { name: node.label, op: opName(node.op) } };
  }
}

/** Gives the note of the rewritten node to each new node that has none, as a copy from a body has. */
function passOn({ notes }: Node, patch: Patch): void {
  const outlets = new Set(patch.replacements.values());
  for (const outlet of outlets) {
    const isStaged = outlet.node >= patch.model.nextId;
    if (!isStaged) continue;
    const node = patch.node(outlet.node);
    node.notes = { ...node.notes, writtenAs: node.notes?.writtenAs ?? notes?.writtenAs };
    for (const source of node.sources()) outlets.add(source);
  }
}

const tracked = (rule: Rule): Rule => ({
  ...rule,
  rewrite(node, rewriter) {
    const patch = rule.rewrite(node, rewriter);
    if (patch) passOn(node, patch);
    return patch;
  },
});

/** The same pass, whose new nodes stand for the node that was rewritten. */
export const withProvenance = (pass: Pass): Pass => ({ ...pass, rules: pass.rules.map(tracked) });
