/** DynamicQuantizeLinear. The other quantisers are expanded into elementwise ops. */
import * as D from "../../dims/index.ts";
import * as F from "../../tensor/formula.ts";
import { FormulaOperands, type Lowering, type Lowerings } from "../lowering.ts";

const quantiseDynamically: Lowering = ({ plan, input, output }) => {
  const x = input(0);
  const [scale, zero] = [1, 2].map((slot) => output(undefined, slot));
  plan.add({ kind: "byteRange", input: x, scale, zero });
  const { of, views } = new FormulaOperands(x.shape);
  const steps = F.add(F.unary("round")(F.div(of(x), of(scale))), F.cast(of(zero), "float32"));
  const bytes = output(D.axisOrder(x));
  plan.add({ kind: "pointwise", formula: F.cast(F.min(F.max(steps, 0), 255), "uint8"), inputs: views, output: bytes });
  return [bytes, scale, zero];
};

export const QUANTISERS: Lowerings = { DynamicQuantizeLinear: quantiseDynamically };
