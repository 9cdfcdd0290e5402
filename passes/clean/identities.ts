import { rule } from "../../src/rewrite/rule.ts";

/** Public names belong to the model, so none is lost. Export writes an Identity where ONNX needs one. */
export const removeIdentity = rule({
  name: "remove-identity",
  equation: "identity(x) = x",
  exact: true,
  on: ["Identity"],
  rewrite: (node, patch) => patch.replace(node, node.input()),
});
