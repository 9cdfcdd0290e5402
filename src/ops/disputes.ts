/** Cases of `Definition.disputed` that several operators share. */
import { isFloat } from "../tensor/dtype.ts";
import type { OpContext } from "./context.ts";

/** For ops that rank their input: tgc puts NaN first, while onnxruntime's answer depends on where the NaN lies. */
export function ranksNaN(op: OpContext): "values" | undefined {
  const { constant } = op.fact(0);
  return constant && isFloat(constant.dtype) && constant.tensor().numbers().includes(Number.NaN) ? "values" : undefined;
}
