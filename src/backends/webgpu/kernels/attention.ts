/** Two products with a softmax between them. The scores are stored only where there are few queries. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { AttentionSpec, Epilogue } from "../../../plan/kernel-calls.ts";
import { range } from "../../../tensor/shape.ts";
import { FEW_ROWS } from "../products/multiply.ts";
import { multiplyRows } from "../products/rows.ts";
import type { Schedule } from "../schedule.ts";
import { matrixProduct } from "./matmul.ts";
import { attendInOnePass } from "./one-pass-attention.ts";
import { softmax } from "./reduce.ts";

/** A few queries would give one pass too few workgroups, whereas each of these three kernels spreads over the keys. */
function attendInSteps(s: Schedule, spec: AttentionSpec, queryCount: D.Dim): void {
  const cut = (view: View) => ({ ...view, shape: view.shape.with(-2, queryCount) });
  const cutInputs = ({ formula, inputs }: Epilogue) => ({ formula, inputs: inputs.map(cut) });
  const output = cut(spec.output);
  const shape = output.shape.with(-1, spec.keys.shape[spec.keys.shape.length - 1]);
  const [scores, weights] = range(2).map(() => s.allocate("float32", shape));
  const first = matrixProduct({ a: cut(spec.queries), b: spec.keys, output: scores, epilogue: cutInputs(spec.scores) });
  multiplyRows(s, { ...first, name: "scores" }, 1);
  softmax(s, { input: scores, axis: shape.length - 1, log: false, output: weights }, cutInputs(spec.weights));
  const second = matrixProduct({ a: weights, b: spec.values, output, epilogue: cutInputs(spec.epilogue) });
  multiplyRows(s, { ...second, name: "attention" }, 1);
}

/** Where only a run tells the number of queries, the kernels of both methods are added, and one's get no workgroups. */
export function attention(s: Schedule, spec: AttentionSpec): void {
  const [queryCount] = spec.queries.shape.slice(-2);
  const isFew = D.isLess(queryCount, FEW_ROWS + 1);
  if (isFew !== 0) attendInSteps(s, spec, D.mul(isFew, queryCount));
  if (isFew !== 1) attendInOnePass(s, spec, D.sub(1, isFew));
}
