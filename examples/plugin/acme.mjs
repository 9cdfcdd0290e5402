/**
 * A plugin with two operators, a rewrite rule and a lint rule. See docs/guides/plugins.md.
 *
 *   tgc run examples/plugin/model.json --random --plugin examples/plugin/acme.mjs
 */
import { atNode, D, F, opName, rule } from "tgc";

/** snake(x) = x + sin²(αx) / α. A formula runs on kernels, and has a gradient. */
const snake = {
  domain: "com.acme",
  type: "Snake",
  signatures: [[1, "X:T", "Y:T", { alpha: ["float", 1] }, { T: "float32 float16" }]],
  formula(op, x) {
    const alpha = op.float("alpha");
    const sine = F.sin(F.mul(x, alpha));
    return F.add(x, F.div(F.mul(sine, sine), alpha));
  },
};

/** The median of each run of `width` values along the last axis. It runs on the interpreter. */
const medianFilter = {
  domain: "com.acme",
  type: "MedianFilter",
  signatures: [[1, "X:T", "Y:T", { width: "int!" }, { T: "float32" }]],
  infer(op) {
    const width = op.int("width");
    if (width < 1 || width % 2 === 0) op.fail(`width must be odd and positive, not ${width}`);
    const shape = op.shape(0);
    const last = op.axis(-1, shape.length);
    op.atMost(width, shape[last], (needed, given) => `the last axis needs ${needed} values, but has ${given}`);
    return [shape.with(last, D.sub(shape[last], width - 1))];
  },
  evaluate(op) {
    const width = op.int("width");
    const { data, shape } = op.tensor(0);
    const length = shape.at(-1);
    const medians = [];
    for (let row = 0; row < data.length; row += length) {
      for (let start = row; start + width <= row + length; start++) {
        medians.push(data.slice(start, start + width).sort()[(width - 1) / 2]);
      }
    }
    return [op.result(medians)];
  },
};

const skipNarrowMedian = rule({
  name: "skip-narrow-median",
  equation: "median_filter(x, width = 1) = x",
  exact: true,
  on: ["com.acme.MedianFilter"],
  rewrite(node, patch) {
    if (patch.read(node).int("width") === 1) return patch.replace(node, node.input());
  },
});

const wideMedian = {
  id: "acme/wide-median",
  severity: "warning",
  description: "A median filter is wider than 5, the most that Acme's devices have in hardware.",
  fix: "Use a narrower filter, or two in a row.",
  needs: "all",
  *check({ nodes }) {
    for (const node of nodes) {
      const width = node.op.attributes.get("width")?.value;
      if (opName(node.op) === "com.acme.MedianFilter" && width > 5) yield atNode(node, `its width is ${width}`);
    }
  },
};

export default {
  name: "acme",
  operators: [snake, medianFilter],
  rules: [skipNarrowMedian],
  lintRules: [wideMedian],
};
