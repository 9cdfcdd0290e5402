import { isStructural } from "../../src/graph/op.ts";
import { rule } from "../../src/rewrite/rule.ts";

export const removeDead = rule({
  name: "remove-dead",
  equation: "let unread = f(x) in y = y",
  exact: true,
  on: "any",
  rewrite(node, patch) {
    if (isStructural(node.op, "Input") || node.outputs.some(({ id }) => patch.model.isRead(id))) return;
    return patch.remove(node);
  },
});
