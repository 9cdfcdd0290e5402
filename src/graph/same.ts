import type { Node } from "./node.ts";
import type { Attribute, Op, StoredTensor } from "./op.ts";

const sameList = <T>(a: readonly T[], b: readonly T[], same: (x: T, y: T) => boolean = Object.is) =>
  a.length === b.length && a.every((item, i) => same(item, b[i]));

const sameTensor = (a: StoredTensor, b: StoredTensor) => a.weight.equals(b.weight);

/** Bodies and types count as the same only when they are one object. */
function sameAttribute(a: Attribute, b: Attribute | undefined): boolean {
  if (a.kind !== b?.kind) return false;
  if (a.kind === "tensor" && b.kind === "tensor") return sameTensor(a.value, b.value);
  if (a.kind === "tensors" && b.kind === "tensors") return sameList(a.value, b.value, sameTensor);
  return Array.isArray(a.value) && Array.isArray(b.value) ? sameList(a.value, b.value) : Object.is(a.value, b.value);
}

export function sameOp(a: Op, b: Op): boolean {
  if (a.type !== b.type || a.domain !== b.domain || a.version !== b.version || a.overload !== b.overload) return false;
  if (a.attributes.size !== b.attributes.size) return false;
  return [...a.attributes].every(([name, attribute]) => sameAttribute(attribute, b.attributes.get(name)));
}

export function computeSame(a: Node, b: Node): boolean {
  if (a === b) return true;
  return (
    a.op.deterministic &&
    sameList(a.inputs, b.inputs) &&
    sameList(a.captures, b.captures) &&
    sameList(a.outputs, b.outputs, (x, y) => (x.name === undefined) === (y.name === undefined)) &&
    sameOp(a.op, b.op)
  );
}
