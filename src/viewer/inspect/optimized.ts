/** Optimises a model, and follows what becomes of each node. */
import { optimizeInPlace } from "../../../passes/optimize.ts";
import type { Notes } from "../../graph/declared.ts";
import type { Node } from "../../graph/node.ts";
import { bodiesOf, graphsOf, opName } from "../../graph/op.ts";
import type { PatchEffect } from "../../graph/patch.ts";
import { byFrequency } from "../../report/text.ts";
import type { Optimized } from "../protocol.ts";
import type { Tree, TreeNode } from "./tree.ts";
import { ViewedModel } from "./viewed-model.ts";

/** Stands for the rule where none did the work: what nothing reads is dropped at the end. */
const NO_RULE = "compaction";

const withInnerNodes = (node: Node): Node[] => [
  node,
  ...bodiesOf(node.op)
    .flatMap(graphsOf)
    .flatMap(({ nodes }) => nodes),
];

/** The rule of a node, or else of the nearest one that it lies in. */
function ruleAround(entry: TreeNode, ruleOf: (entry: TreeNode) => string | undefined): string {
  for (let at: TreeNode | undefined = entry; at; at = at.graph.owner) {
    const rule = ruleOf(at);
    if (rule !== undefined) return rule;
  }
  return NO_RULE;
}

/** What the patches have done to the nodes of a model's copy. */
class Lineage {
  private readonly takenBy = new Map<TreeNode | undefined, string>();
  /** By the mark of each node that a patch has added. One that was only moved or rewired has an original. */
  private readonly made = new Map<Notes | undefined, { readonly rule: string; readonly original?: TreeNode }>();

  constructor(private readonly before: Tree) {}

  record(rule: string, { added, removed }: PatchEffect): void {
    const taken = removed.map((node) => this.originalOf(node));
    for (const original of taken) this.takenBy.set(original, rule);
    // The nodes that a patch copies from a function come from the call that it removes.
    const call = taken.find((original) => original?.bodies[0]?.isFunction);
    for (const node of added.flatMap(withInnerNodes)) {
      const original = this.originalOf(node) ?? this.before.originalOf(node, call);
      const maker = this.made.get(node.notes)?.rule ?? rule;
      node.notes = { ...node.notes };
      this.made.set(node.notes, { rule: maker, original });
    }
  }

  outcome(after: Tree): Pick<Optimized, "removed" | "added" | "kept"> {
    const originals = new Map<TreeNode | undefined, TreeNode>();
    const left = new Set(this.before.nodes.values());
    const added: TreeNode[] = [];
    for (const entry of after.nodes.values()) {
      const { node, call } = entry;
      const original = call ? this.before.originalOf(node, originals.get(call)) : this.originalOf(node);
      if (original && opName(original.node.op) === opName(node.op) && left.delete(original))
        originals.set(entry, original);
      else added.push(entry);
    }
    return {
      removed: [...left].map((entry) => ({ node: entry.id, rule: ruleAround(entry, (at) => this.takenBy.get(at)) })),
      added: added.map((entry) => ({
        node: entry.id,
        rule: ruleAround(entry, ({ node }) => this.made.get(node.notes)?.rule),
      })),
      kept: [...after.nodes.values()].flatMap((entry) => {
        const original = originals.get(entry);
        return original ? [[original.id, entry.id] as const] : [];
      }),
    };
  }

  private originalOf(node: Node): TreeNode | undefined {
    return this.made.get(node.notes)?.original ?? this.before.originalOf(node);
  }
}

export interface Optimization {
  readonly viewed: ViewedModel;
  readonly changes: Omit<Optimized, "model">;
}

export function optimizeViewed(source: ViewedModel): Optimization {
  source.requireSound("optimised");
  const model = source.model.clone();
  const lineage = new Lineage(source.tree);
  const { patches } = optimizeInPlace(model, {}, (rule, effect) => lineage.record(rule, effect));
  const viewed = new ViewedModel(`${source.file.replace(/\.\w+$/, "")}.opt.onnx`, model);
  const counts = new Map<string, number>();
  for (const { rule } of patches) counts.set(rule, (counts.get(rule) ?? 0) + 1);
  const rules = [...byFrequency(counts)].map(([name, count]) => ({ name, count }));
  return { viewed, changes: { ...lineage.outcome(viewed.tree), rules } };
}
