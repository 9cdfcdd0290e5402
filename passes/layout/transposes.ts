import { permOf } from "../../src/ops/layout/views.ts";
import { rule } from "../../src/rewrite/rule.ts";

export const mergeTransposes = rule({
  name: "merge-transposes",
  equation: "transpose(transpose(x, p), q) = transpose(x, p∘q)",
  exact: true,
  on: ["Transpose"],
  rewrite(outer, patch) {
    const inner = patch.producer(outer, 0, "Transpose");
    if (!inner) return;
    const first = permOf(patch.read(inner));
    const perm = permOf(patch.read(outer)).map((axis) => first[axis]);
    return patch.replace(outer, patch.transpose(inner.input(), perm));
  },
});

export const skipTranspose = rule({
  name: "skip-transpose",
  equation: "transpose(x, [0, 1, …]) = x",
  exact: true,
  on: ["Transpose"],
  rewrite(node, patch) {
    if (permOf(patch.read(node)).some((axis, index) => axis !== index)) return;
    return patch.replace(node, node.input());
  },
});
