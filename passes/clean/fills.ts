/** Finds tensors whose elements are all the same, whatever their shape. */
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import { movesFirstInputOnly } from "../../src/ops/traits.ts";
import { scalarAt } from "../../src/rewrite/pattern.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { isInteger } from "../../src/tensor/dtype.ts";
import type { Weight } from "../../src/tensor/weight.ts";

/** Larger constants are not read. */
const MAX_SCANNED = 2 ** 16;

const MAX_DEPTH = 8;

const fills = new WeakMap<Weight, number | undefined>();

function commonValue(weight: Weight): number | undefined {
  if (weight.size > MAX_SCANNED || weight.dtype === "string") return undefined;
  if (!fills.has(weight)) {
    const values = weight.tensor().numbers();
    fills.set(weight, values.every((value) => Object.is(value, values[0])) ? values[0] : undefined);
  }
  return fills.get(weight);
}

/** The node from whose result all of a value's elements are taken. */
function originOf(patch: Rewriter, outlet: OutletId): OutletId {
  let origin = outlet;
  for (let depth = 0; depth < MAX_DEPTH && !patch.constantAt(origin); depth++) {
    const node = patch.node(origin.node);
    if (node.unsupported !== undefined || !movesFirstInputOnly(node.op)) break;
    origin = node.input();
  }
  return origin;
}

/** range(a, …) ≥ b holds throughout if the range rises and a ≥ b. Exporters write that for "no mask". */
function isAlwaysTrue(patch: Rewriter, comparison: Node): boolean {
  if (!isOp(comparison.op, "GreaterOrEqual") || !isInteger(patch.dtype(comparison.input()))) return false;
  const positions = patch.maker(originOf(patch, comparison.input()), "Range");
  const [start, step, bound] = [positions?.input(0), positions?.input(2), comparison.input(1)].map((outlet) => {
    const value = scalarAt(patch, outlet);
    return value !== undefined && Number.isSafeInteger(value) ? value : Number.NaN;
  });
  return step > 0 && start >= bound;
}

/** The value of every element, with true as 1. */
export function fillOf(patch: Rewriter, outlet: OutletId): number | undefined {
  const origin = originOf(patch, outlet);
  const [weight, node] = [patch.constantAt(origin), patch.node(origin.node)];
  if (weight) return commonValue(weight);
  if (!isOp(node.op, "ConstantOfShape")) return isAlwaysTrue(patch, node) ? 1 : undefined;
  const value = patch.read(node).attribute("value", "tensor");
  return value ? commonValue(value.weight) : 0;
}
