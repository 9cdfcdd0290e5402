/** A sequence whose items are known becomes a SequenceConstruct, through which its readers then see. */
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import { concrete, known } from "../../src/ops/context.ts";
import { erased, inserted, positionIn } from "../../src/ops/sequence/lists.ts";
import { dropsSplitAxis } from "../../src/ops/sequence/pieces.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { type Rule, rule } from "../../src/rewrite/rule.ts";
import { reshapeTo } from "../shapes/emit.ts";

const itemsRead = (node: Node, patch: Rewriter) =>
  known(patch.producer(node, 0, "SequenceConstruct", "SequenceEmpty")).sources();

/** Parts joined along an axis that they have, which is then split in two: two nodes for any number of parts. */
function joinedAndSplit(patch: Rewriter, parts: readonly OutletId[], axis: number): OutletId | undefined {
  const shape = patch.shape(parts[0]);
  if (parts.length < 2 || axis === shape.length || !parts.every((part) => D.sameDims(patch.shape(part), shape)))
    return undefined;
  return reshapeTo(patch, patch.op("Concat", parts, { axis }), shape.toSpliced(axis, 0, parts.length), { budget: -1 });
}

/** Parts side by side along a new axis, counted from the front. */
export function stacked(patch: Rewriter, parts: readonly OutletId[], axis: number): OutletId {
  const joined = joinedAndSplit(patch, parts, axis);
  if (joined) return joined;
  const rows = parts.map((part) => patch.op("Unsqueeze", [part], { axes: [axis] }));
  return rows.length === 1 ? rows[0] : patch.op("Concat", rows, { axis });
}

const editSequence = rule({
  name: "edit-sequence",
  equation: "insert([a, …], b) = [a, …, b], and so for erase",
  exact: true,
  on: ["SequenceInsert", "SequenceErase"],
  rewrite(node, patch) {
    const [op, before] = [patch.read(node), itemsRead(node, patch)];
    // Analysis follows only short sequences, which also keeps a long chain from taking quadratic time.
    known(patch.fact(node.output()).items);
    const items = isOp(node.op, "SequenceInsert") ? inserted(op, before, node.input(1)) : erased(op, before);
    return items.length > 0 ? patch.replace(node, patch.op("SequenceConstruct", items)) : undefined;
  },
});

const pickItem = rule({
  name: "pick-item",
  equation: "[a, b, …][1] = b; unbind(x)[i] = gather(x, i)",
  exact: true,
  on: ["SequenceAt"],
  rewrite(node, patch) {
    const split = patch.producer(node, 0, "SplitToSequence");
    if (split) {
      const op = patch.read(split);
      if (!dropsSplitAxis(op) || patch.shape(node.input(1)).length > 0) return;
      return patch.replace(node, patch.op("Gather", [split.input(), node.input(1)], { axis: op.int("axis") }));
    }
    const items = itemsRead(node, patch);
    return patch.replace(node, items[positionIn(patch.read(node), items.length)]);
  },
});

const joinItems = rule({
  name: "join-items",
  equation: "concat_from_sequence([a, b, …]) = concat(a, b, …)",
  exact: true,
  on: ["ConcatFromSequence"],
  rewrite(node, patch) {
    const [op, items] = [patch.read(node), itemsRead(node, patch)];
    if (!op.flag("new_axis")) return patch.replace(node, patch.op("Concat", items, { axis: op.int("axis") }));
    const axis = op.axis(op.int("axis"), patch.shape(items[0]).length + 1);
    const result = items.length === 1 ? stacked(patch, items, axis) : joinedAndSplit(patch, items, axis);
    return result && patch.isReadOnce(node.input()) ? patch.replace(node, result) : undefined;
  },
});

const splitItems = rule({
  name: "split-items",
  equation: "split_to_sequence(x) = [split(x)…], where only items at known positions are read",
  exact: true,
  on: ["SplitToSequence"],
  rewrite(node, patch) {
    const op = patch.read(node);
    const items = known(patch.fact(node.output()).items);
    const readers = patch.outlet(node.output()).successors.map((inlet) => patch.node(inlet.node));
    const picks = (reader: Node) => isOp(reader.op, "SequenceAt") && patch.constantAt(reader.inputs[1]);
    if (items.length === 0 || patch.model.isOutput(node.output()) || !readers.every(picks)) return;
    if (dropsSplitAxis(op)) return;
    const axis = op.axis(op.int("axis"), op.rank(0));
    const isListed = op.has("split") && op.rank("split") === 1 && op.dtype("split") === "int64" && op.version >= 13;
    const parts = isListed
      ? patch.ops("Split", node.inputs, { axis }, items.length)
      : patch.ops(
          "Split",
          [node.input()],
          { axis, split: concrete(items.map(({ shape }) => known(shape)[axis])) },
          items.length,
        );
    return patch.replace(node, patch.op("SequenceConstruct", parts));
  },
});

const openOptional = rule({
  name: "open-optional",
  equation: "get(optional(x)) = x",
  exact: true,
  on: ["OptionalGetElement"],
  rewrite(node, patch) {
    const { kind } = patch.fact(node.input());
    const held =
      kind === "tensor" || kind === "sequence" ? node.input() : patch.producer(node, 0, "Optional")?.inputs[0];
    return held && patch.replace(node, held);
  },
});

export const SEQUENCE_RULES: readonly Rule[] = [editSequence, pickItem, joinItems, splitItems, openOptional];
