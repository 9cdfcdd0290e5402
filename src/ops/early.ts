import { type SignatureRow, standardRows } from "./signature.ts";

/** The signatures of a standard operator that onnxruntime also runs in the opsets before the standard had it. */
export const rowsFromFirstOpset = (type: string): SignatureRow[] | undefined =>
  standardRows(type)?.map(([since, ...rest], index) => [index > 0 ? since : 1, ...rest]);
