/** Cases of `Definition.disputed` that several operators share. */
import { isFloat } from "../tensor/dtype.ts";
import type { OpContext } from "./context.ts";

/** For ops that rank or look up their input, where onnxruntime does not treat NaN consistently. */
export function whenConstantNaN(op: OpContext): "values" | undefined {
  const { constant } = op.fact(0);
  return constant && isFloat(constant.dtype) && constant.tensor().numbers().includes(Number.NaN) ? "values" : undefined;
}

/** For ops that differ only on rare data, and that no rule but constant folding rewrites. */
export const whenConstant = (op: OpContext): "values" | undefined => (op.fact(0).constant ? "values" : undefined);
