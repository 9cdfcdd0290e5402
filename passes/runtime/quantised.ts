/** Rules for quantised models. They must see DequantizeLinear before it is expanded. */
import type { OutletId } from "../../src/graph/ids.ts";
import { castTo } from "../../src/ops/elementwise/operands.ts";
import { granularityOf, spread } from "../../src/ops/quantise/granularity.ts";
import { type Rule, rule } from "../../src/rewrite/rule.ts";
import { DTYPES, isInteger } from "../../src/tensor/dtype.ts";
import { range } from "../../src/tensor/shape.ts";
import { blockedMatMul, byteWeightsMatMul } from "./blocked.ts";
import { integerConv, integerMatMul } from "./integer-layers.ts";
import { integerConvTranspose } from "./integer-transposed.ts";
import { unsignedActivations } from "./quantisers.ts";

const gatherFirst = rule({
  name: "gather-before-dequantising",
  equation: "gather(dequantise(x), i) = dequantise(gather(x, i))",
  exact: true,
  on: ["Gather"],
  rewrite(node, patch) {
    const maker = patch.producer(node, 0, "DequantizeLinear");
    const stored = patch.constantAt(maker?.input());
    if (!maker || !stored || !isInteger(stored.dtype) || DTYPES[stored.dtype].bits > 16) return;
    const [table, scale, zero] = [maker.input(), maker.input(1), maker.inputs[2]];
    const [op, granularity] = [patch.read(node), granularityOf(patch.read(maker))];
    const axis = op.axis(op.int("axis"), op.rank(0));
    if (op.dtype(0) !== "float32" || (granularity.per === "block" && granularity.axis === axis)) return;
    // Gather takes no type of less than a byte.
    const widened = (x: OutletId) => (DTYPES[patch.dtype(x)].bits < 8 ? castTo(patch, x, "int8") : x);
    const pick = (x: OutletId) => castTo(patch, patch.op("Gather", [x, node.input(1)], { axis }), "float32");
    const parameter = (given: OutletId) => {
      if (granularity.per === "block") {
        const blocks = range(stored.shape[granularity.axis]).map((i) => Math.floor(i / granularity.size));
        const moved = granularity.axis + (granularity.axis < axis ? 0 : op.rank(1) - 1);
        return patch.op("Gather", [pick(widened(given)), blocks], { axis: moved });
      }
      const x = spread(patch.read(maker), patch, castTo(patch, given, "float32"));
      return patch.shape(x).length === 0 ? x : pick(patch.op("Expand", [x, stored.shape]));
    };
    const picked = pick(widened(table));
    const centred = zero ? patch.op("Sub", [picked, parameter(zero)]) : picked;
    return patch.replace(node, patch.op("Mul", [centred, parameter(scale)]));
  },
});

export const QUANTISED_RULES: readonly Rule[] = [
  unsignedActivations,
  integerConv,
  integerConvTranspose,
  integerMatMul,
  blockedMatMul,
  byteWeightsMatMul,
  gatherFirst,
];
