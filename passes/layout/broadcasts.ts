import * as D from "../../src/dims/index.ts";
import { rule } from "../../src/rewrite/rule.ts";

export const skipExpand = rule({
  name: "skip-expand",
  equation: "expand(x, s) = x, where the result has x's shape",
  exact: true,
  on: ["Expand"],
  rewrite(node, patch) {
    if (!D.sameDims(patch.shape(node.input()), patch.shape(node.output()))) return;
    return patch.replace(node, node.input());
  },
});
