/** The same steps on each of several numbers, as when a height and a width are scaled, are steps on one vector. */
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { sameOp } from "../../src/graph/same.ts";
import { known } from "../../src/ops/context.ts";
import { isElementwise } from "../../src/ops/traits.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { broadcastsAt } from "../layout/broadcasts.ts";
import { RESHAPES } from "../layout/chains.ts";
import { ifCheaper, MAX_READERS } from "../layout/savings.ts";
import { reshapeTo } from "../shapes/emit.ts";

const MAX_DEPTH = 8;

/** For each slot, what these nodes read there, if all do the same to operands of the same types. */
function operandsOf(patch: Rewriter, steps: readonly Node[]): OutletId[][] | undefined {
  const [first] = steps;
  const fits = (node: Node, input: OutletId | undefined, slot: number) =>
    input && broadcastsAt(patch, node, slot, input) && patch.dtype(input) === patch.dtype(first.input(slot));
  const isTwin = (node: Node) =>
    sameOp(node.op, first.op) &&
    patch.isReadOnce(node.output()) &&
    node.inputs.length === first.inputs.length &&
    node.inputs.every((input, slot) => fits(node, input, slot));
  if (!isElementwise(first.op) || !steps.every(isTwin)) return undefined;
  return first.inputs.map((_, slot) => steps.map((node) => node.input(slot)));
}

/** A vector of these values, each of which holds one number. */
function stacked(patch: Rewriter, values: readonly OutletId[], depth = 0): OutletId {
  const steps = values.map((value) => patch.node((patch.maker(value, ...RESHAPES)?.input() ?? value).node));
  const operands = depth < MAX_DEPTH ? operandsOf(patch, steps) : undefined;
  const asVector = (value: OutletId) => known(reshapeTo(patch, value, [1]));
  if (!operands) return patch.op("Concat", values.map(asVector), { axis: 0 });
  const inputs = operands.map((each) => {
    const isShared = each.every((operand) => operand === each[0]) && patch.shape(each[0]).length < 2;
    return isShared ? each[0] : stacked(patch, each, depth + 1);
  });
  return patch.add(steps[0].op, inputs)[0];
}

export const stackOperands = rule({
  name: "stack-operands",
  equation: "[f(a), f(b), …] = f([a, b, …]), for single numbers",
  exact: true,
  on: ["Concat"],
  rewrite(node, patch) {
    const values = node.sources();
    if (values.length > MAX_READERS || patch.fact(node.output()).values) return;
    if (!values.every((value) => D.sameDims(patch.shape(value), [1]))) return;
    const result = stacked(patch, values);
    return D.sameDims(patch.shape(result), [values.length]) ? ifCheaper(patch.replace(node, result)) : undefined;
  },
});
