/** Layout ops around an Attention that it can do by itself. */
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { SWAP_HEADS } from "../../src/ops/attention/heads.ts";
import { concrete, known } from "../../src/ops/context.ts";
import { indexedAxis } from "../../src/ops/index/indices.ts";
import { permOf } from "../../src/ops/layout/views.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { sameShape } from "../../src/tensor/shape.ts";

/** Whether an Attention has its heads apart, keeps no cache, and gives only its result. */
const isPlain = (patch: Rewriter, node: Node) =>
  node.unsupported === undefined &&
  patch.shape(node.input()).length === 4 &&
  !patch.read(node).has("past_key") &&
  node.outputs.every(({ id }) => id.slot === 0 || !patch.model.isRead(id));

/** The node's op on other queries, keys and values. Only packed heads have their counts written. */
function restaged(patch: Rewriter, node: Node, operands: readonly OutletId[], heads?: readonly number[]): OutletId {
  const attributes = new Map(node.op.attributes);
  for (const [slot, name] of ["q_num_heads", "kv_num_heads"].entries()) {
    if (heads) attributes.set(name, { kind: "int", value: heads[slot] });
    else attributes.delete(name);
  }
  return patch.add({ ...node.op, attributes }, [...operands, ...node.inputs.slice(3)])[0];
}

/** The tensor of which a value repeats each head, in a run. */
function unrepeated(patch: Rewriter, value: OutletId): OutletId | undefined {
  const gather = patch.maker(value, "Gather");
  const indices = patch.constantAt(gather?.input(1));
  if (!gather || indices?.shape.length !== 1 || indexedAxis(patch.read(gather)) !== 1) return undefined;
  const run = indices.size / concrete([patch.shape(gather.input())[1]])[0];
  const isInRuns = (index: number, at: number) => index === Math.floor(at / run);
  return Number.isInteger(run) && Array.from(indices.tensor().numbers()).every(isInRuns) ? gather.input() : undefined;
}

export const shareHeads = rule({
  name: "share-heads",
  equation: "attention(q, repeat(k), repeat(v)) = attention(q, k, v), where each head is repeated in a run",
  exact: true,
  on: ["Attention"],
  rewrite(node, patch) {
    if (!isPlain(patch, node)) return;
    const [k, v] = [1, 2].map((slot) => known(unrepeated(patch, node.input(slot))));
    if (patch.shape(k)[1] !== patch.shape(v)[1]) return;
    return patch.replace(node, restaged(patch, node, [node.input(), k, v]));
  },
});

/** The Transpose that makes a value, if it swaps the heads and the sequence. */
function headSwap(patch: Rewriter, value: OutletId): Node | undefined {
  const transpose = patch.maker(value, "Transpose");
  return transpose && sameShape(permOf(patch.read(transpose)), SWAP_HEADS) ? transpose : undefined;
}

function isPackingOf(patch: Rewriter, packed: OutletId, apart: OutletId): boolean {
  const [batch, heads, length, size] = patch.shape(apart);
  return D.sameDims(patch.shape(packed), [batch, length, D.mul(heads, size)]);
}

/** The tensor whose packed heads a value has apart. */
function packedSource(patch: Rewriter, value: OutletId): OutletId | undefined {
  const source = patch.maker(headSwap(patch, value)?.input(), "Reshape")?.input();
  return source && isPackingOf(patch, source, value) ? source : undefined;
}

export const packHeads = rule({
  name: "pack-heads",
  equation: "pack(attention(unpack(q), unpack(k), unpack(v))) = attention(q, k, v), for heads in the last axis",
  exact: true,
  on: ["Reshape"],
  rewrite(node, patch) {
    const swap = headSwap(patch, node.input());
    const attention = swap && patch.producer(swap, 0, "Attention");
    if (!attention || !isPlain(patch, attention) || !isPackingOf(patch, node.output(), attention.output())) return;
    if (![attention, swap].every((inner) => patch.isReadOnce(inner.output()))) return;
    const operands = [0, 1, 2].map((slot) => known(packedSource(patch, attention.input(slot))));
    const heads = concrete([0, 1].map((slot) => patch.shape(attention.input(slot))[1]));
    return patch.replace(node, restaged(patch, attention, operands, heads));
  },
});
