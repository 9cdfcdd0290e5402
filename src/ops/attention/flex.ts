/** FlexAttention: prob_mod(softmax(score_mod(q·kᵀ·scale)))·v, where the two are optional bodies. */
import * as D from "../../dims/index.ts";
import { InvalidModelError } from "../../errors.ts";
import { Fact } from "../../graph/fact.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { type BodyRuns, concrete, type EvalContext, type InferContext, type OpContext } from "../context.ts";
import { asTensor, bodyOf } from "../control/bodies.ts";
import type { Definition } from "../definition.ts";
import { multiplyDoubles } from "../product/multiply.ts";
import { mapRows } from "../reduce/rows.ts";
import { softmax } from "../reduce/softmax.ts";
import { scaleOf, softmaxType } from "./attention.ts";
import { attentionSizes } from "./heads.ts";

const sizesOf = (op: OpContext) =>
  attentionSizes(
    op,
    ["Q", "K", "V"].map((name) => op.shape(name, 4)),
  );

function checkKept(op: OpContext, name: string, given: Fact, result: Fact): void {
  if (Fact.conflicts(given, result)) op.fail(`${name} must give ${Fact.format(given)}, not ${Fact.format(result)}`);
}

function outputShape(op: InferContext): D.Dim[] {
  const { batch, heads, queries, keys, valueSize } = sizesOf(op);
  const scores = Fact.tensor(softmaxType(op), [batch, heads, queries, keys]);
  for (const name of ["score_mod", "prob_mod"].filter((name) => op.has(name))) {
    const results = op.inferBody(bodyOf(op, name, 1, 1), [scores]);
    if (results instanceof InvalidModelError) throw results;
    checkKept(op, name, scores, results[0]);
  }
  return [batch, heads, queries, valueSize];
}

function* modified(op: EvalContext, name: string, x: Tensor): BodyRuns<Tensor> {
  if (!op.has(name)) return x;
  const [output] = yield { body: bodyOf(op, name, 1, 1), inputs: [x] };
  const result = asTensor(op, output);
  checkKept(op, name, Fact.of(x), Fact.of(result));
  return result;
}

/** The query heads that share a head of `right` are stacked into one matrix. */
function sharedProduct(left: Tensor, right: Tensor): Float64Array {
  const [[batch, heads, rows, depth], shared] = [left.shape, right.shape[1]];
  return multiplyDoubles(left.reshape([batch, shared, (heads / shared) * rows, depth]), right, [batch, shared]);
}

function* attend(op: EvalContext): BodyRuns<Tensor[]> {
  const [sizes, [q, k, v]] = [sizesOf(op), op.tensors()];
  const [rows, scale] = [concrete([sizes.batch, sizes.heads, sizes.queries]), scaleOf(op, sizes)];
  const scaled = sharedProduct(q, k.transpose([0, 1, 3, 2])).map((product) => product * scale);
  const scores = yield* modified(op, "score_mod", Tensor.from(scaled, [...rows, k.shape[2]], softmaxType(op)));
  const weights = Tensor.from(mapRows(scores, [3], softmax).data, scores.shape, scores.dtype);
  const mixed = sharedProduct(yield* modified(op, "prob_mod", weights), v);
  return [Tensor.from(mixed, [...rows, v.shape[3]], q.dtype)];
}

export const flexAttentions: Definition[] = [
  {
    type: "FlexAttention",
    domain: "ai.onnx.preview",
    infer: (op) => [outputShape(op)],
    evaluateWithBodies: attend,
    runs: () => 1,
    flops(op) {
      const { batch, heads, queries, keys, keySize, valueSize } = sizesOf(op);
      return D.mul(2, batch, heads, queries, keys, D.add(keySize, valueSize));
    },
  },
];
