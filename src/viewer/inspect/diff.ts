/** The diff of two models, in terms of the page's node ids. */
import type { Node } from "../../graph/node.ts";
import { formatCount, plural } from "../../report/text.ts";
import { diff } from "../../surgery/diff/diff.ts";
import type { Change, ChangeStatus, WeightChange } from "../../surgery/diff/result.ts";
import type { ChangeData, DiffData } from "../protocol.ts";
import { attributesOf, shortened } from "./attributes.ts";
import type { TreeNode } from "./tree.ts";
import type { ViewedModel } from "./viewed-model.ts";

function changesOfWeight({ values, distance }: WeightChange, showsWeights: boolean): Change[] {
  const changes: Change[] = values.before === values.after ? [] : [{ what: "value", ...values }];
  if (!distance) return changes;
  const { changed, elements, maxChange } = distance;
  const extent = showsWeights && maxChange ? `, by up to ${Number(maxChange.toPrecision(3))}` : "";
  return [
    ...changes,
    { what: "elements", after: `${formatCount(changed)} of ${plural(elements, "element")} changed${extent}` },
  ];
}

/** One side of a change, with no value that a saved page must not hold. */
function withoutWeights(what: string, text: string, node: Node | undefined): string {
  // The values of a small weight follow its type, as in `the weight "w" (float32[2] = [1, 2])`.
  if (!/(^|, )attribute /.test(what)) return text.replace(/(?<=\w\[[\d, ]*\]) = .*?(?=\)?$)/s, "");
  const attributes = node ? attributesOf(node.op, false) : [];
  return attributes.find(({ name }) => what === `attribute ${name}`)?.text ?? "not saved";
}

export function diffData(first: ViewedModel, second: ViewedModel, showsWeights: boolean): DiffData {
  for (const viewed of [first, second]) viewed.requireWeights("compared");
  const found = diff(first.model, second.model);
  const shown = (changes: readonly Change[], before?: Node, after?: Node) =>
    changes.map(({ what, ...sides }): ChangeData => {
      const side = (text?: string, node?: Node) =>
        text && shortened(showsWeights ? text : withoutWeights(what, text, node));
      return { what, before: side(sides.before, before), after: side(sides.after, after) };
    });

  // A node of a function has a partner in each call that has one.
  const partners = new Map<TreeNode | undefined, TreeNode>();
  const byMark = new Map([...found.counterparts].map(([node, counterpart]) => [node.notes, counterpart]));
  for (const place of first.tree.nodes.values()) {
    const counterpart = byMark.get(place.node.notes);
    const partner = counterpart && second.tree.originalOf(counterpart, partners.get(place.call));
    if (partner) partners.set(place, partner);
  }

  const placed = (
    status: ChangeStatus,
    before: Node | undefined,
    after: Node | undefined,
    raw: readonly Change[],
  ): DiffData["nodes"] => {
    const changes = shown(raw, before, after);
    if (!before) return (after ? second.tree.placesOf(after) : []).map(({ id }) => ({ status, after: id, changes }));
    return first.tree.placesOf(before).map((place) => {
      const partner = after && second.tree.originalOf(after, partners.get(place.call));
      return { status, before: place.id, after: partner?.id, changes };
    });
  };
  return {
    same: found.same,
    second: second.data(showsWeights),
    changes: shown([...found.interface, ...found.opsets, ...found.metadata, ...found.functions, ...found.storage]),
    nodes: [
      ...found.nodes.flatMap(({ status, before, after, changes }) => placed(status, before, after, changes)),
      ...found.weights.flatMap((change) =>
        placed(change.status, change.before, change.after, changesOfWeight(change, showsWeights)),
      ),
    ],
    kept: [...partners].flatMap(([place, partner]) => (place ? [[place.id, partner.id] as const] : [])),
  };
}
