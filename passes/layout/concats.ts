import { rule } from "../../src/rewrite/rule.ts";

export const skipConcat = rule({
  name: "skip-concat",
  equation: "concat(x) = x",
  exact: true,
  on: ["Concat"],
  rewrite: (node, patch) => (node.inputs.length === 1 ? patch.replace(node, node.input()) : undefined),
});
