/** A reduction can keep or drop its axes, so it needs no reshape to do either. */

import * as D from "../../src/dims/index.ts";
import { reducedShape, reductionOf } from "../../src/ops/reduce/reductions.ts";
import { operatorsWhere } from "../../src/ops/registry.ts";
import { isReduction } from "../../src/ops/traits.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { range } from "../../src/tensor/shape.ts";
import { restated } from "./axes.ts";
import { RESHAPES } from "./chains.ts";
import { ifCheaper } from "./savings.ts";

const REDUCTIONS = operatorsWhere(isReduction);

export const absorbIntoKeepdims = rule({
  name: "absorb-into-keepdims",
  equation: "squeeze(reduce(x, keepdims=1)) = reduce(x, keepdims=0), and the reverse with unsqueeze",
  exact: true,
  on: RESHAPES,
  rewrite(node, patch) {
    const reduce = patch.producer(node, 0, ...REDUCTIONS);
    if (!reduce) return;
    const { axes, keepDims } = reductionOf(patch.read(reduce));
    const other = reducedShape(patch.shape(reduce.input()), { axes, keepDims: !keepDims });
    if (!D.sameDims(other, patch.shape(node.output()))) return;
    return ifCheaper(patch.replaceAll(node, restated(patch, reduce, reduce.inputs, { keepdims: !keepDims })));
  },
});

export const flattenGlobalPool = rule({
  name: "flatten-global-pool",
  equation: "flatten(globalAveragePool(x)) = reduceMean(x, keepdims=0)",
  exact: false,
  onlyReordersSums: true,
  on: RESHAPES,
  rewrite(node, patch) {
    const pool = patch.producer(node, 0, "GlobalAveragePool");
    // Runtimes have a fused kernel for a quantised pool.
    if (!pool || patch.producer(pool, 0, "DequantizeLinear")) return;
    const shape = patch.shape(pool.input());
    if (shape.length < 3 || !D.sameDims(shape.slice(0, 2), patch.shape(node.output()))) return;
    const mean = patch.op("ReduceMean", [pool.input()], { axes: range(shape.length).slice(2), keepdims: 0 });
    return ifCheaper(patch.replace(node, mean));
  },
});
