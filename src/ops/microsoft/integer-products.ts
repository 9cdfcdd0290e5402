/** Products of 8-bit matrices, summed in integers and then scaled. */
import type { OutletId } from "../../graph/ids.ts";
import { known, type OpContext } from "../context.ts";
import type { Composer } from "../definition.ts";
import { castTo } from "../elementwise/operands.ts";
import { type Composition, checkCount, checkVectors, lastSize, microsoft, plus, signed } from "./domain.ts";

/** sums · (aScale · bScale), in float32. */
export function scaledSums(op: OpContext, g: Composer, sums: OutletId, ...scales: [OutletId, OutletId]): OutletId {
  const product = g.op(
    "Mul",
    scales.map((scale) => castTo(g, scale, "float32")),
  );
  const shape = known(g.fact(product).shape);
  const factor = shape.every((size) => size === 1) ? g.op("Reshape", [product, []]) : product;
  op.broadcastTo(known(g.fact(factor).shape), known(g.fact(sums).shape));
  return g.op("Mul", [castTo(g, sums, "float32"), factor]);
}

const toFloat: Composition = (op, g, a, b, aScale, bScale, aZero, bZero, bias) => {
  if (bias) checkVectors(op, lastSize(op, 1), "bias");
  const scaled = scaledSums(op, g, g.op("MatMulInteger", [a, b, aZero, bZero]), aScale, bScale);
  return [castTo(g, plus(g, scaled, bias && castTo(g, bias, "float32")), op.dtype("b_scale"))];
};

const quantiseFirst: Composition = (op, g, a, b, bScale, bZero, bias) => {
  const [quantised, aScale, aZero] = g.ops("DynamicQuantizeLinear", [a], {}, 3);
  return toFloat(op, g, quantised, b, aScale, bScale, aZero, bZero, bias);
};

/** alpha · (A' × B' + C), which stays a float where the output has no scale. */
const quantisedGemm: Composition = (op, g, a, aScale, aZero, b, bScale, bZero, c, yScale, yZero) => {
  for (const name of ["a_scale", "a_zero_point", "y_scale", "y_zero_point"]) checkCount(op, name, 1);
  if (!yScale !== !yZero) op.fail("y_scale and y_zero_point must be given together");
  const oriented = (x: OutletId, name: string) => {
    op.shape(name, 2);
    return op.flag(`trans${name}`) ? g.op("Transpose", [x]) : x;
  };
  const sums = g.op("MatMulInteger", [oriented(a, "A"), oriented(b, "B"), aZero, bZero]);
  if (c) op.broadcastTo(op.shape("C"), known(g.fact(sums).shape));
  const y = scaledSums(op, g, plus(g, sums, c), g.op("Mul", [aScale, op.float("alpha")]), bScale);
  return [yScale ? g.op("QuantizeLinear", [y, yScale, yZero]) : y];
};

export const scaledProducts = microsoft([
  {
    type: "MatMulIntegerToFloat",
    ...signed("A:Q B:QB a_scale:T b_scale:T a_zero_point:Q? b_zero_point:QB? bias:T?", "Y:T"),
    compose: toFloat,
  },
  {
    type: "DynamicQuantizeMatMul",
    ...signed("A:float32 B:Q b_scale:float32 b_zero_point:Q? bias:float32?", "Y:float32"),
    compose: quantiseFirst,
  },
  {
    type: "QGemm",
    ...signed(
      "A:Q a_scale:float32 a_zero_point:Q B:QB b_scale:float32 b_zero_point:QB C:int32? y_scale:float32? y_zero_point:QY?",
      "Y:Y",
      { alpha: ["float", 1], transA: ["int", 0], transB: ["int", 0] },
      { Y: "int8 uint8 float32" },
    ),
    compose: quantisedGemm,
  },
]);
