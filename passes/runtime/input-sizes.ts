import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";

type AxesBySize = Map<string, { readonly input: OutletId; readonly axis: number }>;

const axesBySize = (): AxesBySize => new Map();

/** For each symbolic size of an input, the first axis that has it. */
function firstAxes(patch: Rewriter): AxesBySize {
  const { model } = patch;
  const axes = patch.shared(axesBySize);
  if (axes.size > 0) return axes;
  for (const { outlet: input } of model.inputs) {
    for (const [axis, size] of (model.fact(input).shape ?? []).entries()) {
      if (typeof size !== "number" && !axes.has(D.keyOf(size))) axes.set(D.keyOf(size), { input, axis });
    }
  }
  return axes;
}

/** Each layer of a decoder works out its positions and its mask from its own tensors' sizes. After this, those merge. */
export const readSizeOffInput = rule({
  name: "read-size-off-input",
  equation: "size(x, i) = size(input, j), for the first axis of an input that is as long",
  exact: true,
  on: ["Shape"],
  rewrite(node, patch) {
    const { values } = patch.fact(node.output());
    const found = values?.length === 1 ? firstAxes(patch).get(D.keyOf(values[0])) : undefined;
    if (!found || found.input === node.input()) return;
    return patch.replace(node, patch.op("Shape", [found.input], { start: found.axis, end: found.axis + 1 }));
  },
});
