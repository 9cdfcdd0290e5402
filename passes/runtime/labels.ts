import { integerLabelsName } from "../../src/ops/ml/scores.ts";
import { createOp } from "../../src/ops/registry.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { Tensor } from "../../src/tensor/tensor.ts";

/** Kernels take no strings. Only the look-up is then left to the interpreter. */
export const numberLabels = rule({
  name: "number-labels",
  equation: "classify(x, names) = names[classify(x, [0, 1, …])]",
  exact: true,
  on: ["ai.onnx.ml.TreeEnsembleClassifier", "ai.onnx.ml.LinearClassifier", "ai.onnx.ml.SVMClassifier"],
  rewrite(node, patch) {
    const op = patch.read(node);
    const names = op.strings("classlabels_strings", []);
    if (names.length === 0) return;
    const attributes = new Map(node.op.attributes);
    attributes.delete("classlabels_strings");
    attributes.set(integerLabelsName(op), { kind: "ints", value: names.map((_, position) => position) });
    const [positions, scores] = patch.add(createOp({ ...node.op, attributes }), node.inputs, 2);
    return patch.replaceAll(node, [patch.op("Gather", [Tensor.from(names), positions]), scores]);
  },
});
