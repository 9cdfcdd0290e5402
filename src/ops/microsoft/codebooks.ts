/** MatMulBnb4: a product with weights in the 4-bit formats of bitsandbytes, where each field picks one of 16 levels. */

import * as D from "../../dims/index.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { leadingAxes } from "../axes.ts";
import type { EvalContext, OpContext } from "../context.ts";
import { positive } from "../normalise/composed.ts";
import { blockSizeOf, multiplyByColumns } from "./blocks.ts";
import { checkCount, lastSize, microsoft, oneOf, signed } from "./domain.ts";

const FP4_MAGNITUDES = [0, 0.0625, 8, 12, 4, 6, 2, 3].map((value) => value / 12);

/** By `quant_type`: FP4, which is a sign and a magnitude, and NF4, which is quantiles of the normal distribution. */
const CODEBOOKS = [
  [...FP4_MAGNITUDES, ...FP4_MAGNITUDES.map((value) => -value)],
  [
    -1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
    -0.09105003625154495, 0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1,
  ],
].map((levels) => levels.map(Math.fround));

/**
 * The weights are an [N, K] matrix in row-major order, two to a byte with the high bits first. Each block of them has a
 * scale, and may run on from one row into the next.
 */
export interface CodebookProduct {
  readonly k: number;
  readonly n: number;
  readonly blockSize: number;
  readonly levels: readonly number[];
  /** Whether A is multiplied by the transpose of the weights, as it is in a forward pass. */
  readonly isTransposed: boolean;
  readonly shape: readonly D.Dim[];
}

export function codebookProductOf(op: OpContext): CodebookProduct {
  const k = positive(op, "K");
  const n = positive(op, "N");
  const blockSize = blockSizeOf(op);
  const levels = CODEBOOKS[oneOf(op, "quant_type", [0, 1])];
  const isTransposed = op.flag("transB");
  op.equal(lastSize(op, 0), isTransposed ? k : n, (has, needs) => `A has ${has} columns, but must have ${needs}`);
  checkCount(op, "B", Math.ceil((n * k) / 2));
  checkCount(op, "absmax", Math.ceil((n * k) / blockSize));
  return { k, n, blockSize, levels, isTransposed, shape: op.shape(0).with(-1, isTransposed ? n : k) };
}

function multiply(op: EvalContext): Tensor {
  const { k, blockSize, levels, isTransposed } = codebookProductOf(op);
  const bytes = op.tensor("B").numbers();
  const scales = op.tensor("absmax").numbers();
  const weightAt = (at: number) =>
    levels[(bytes[at >>> 1] >> (at & 1 ? 0 : 4)) & 15] * scales[Math.floor(at / blockSize)];
  return op.result(
    multiplyByColumns(op, (column) => (row) => weightAt(isTransposed ? column * k + row : row * k + column)),
  );
}

export const codebookProducts = microsoft([
  {
    type: "MatMulBnb4",
    axes: (op) => leadingAxes(op, op.rank(0) - 1),
    // training_mode changes only how onnxruntime computes the product on a GPU.
    ...signed(
      "A:T B:uint8 absmax:T",
      "Y:T",
      { K: "int!", N: "int!", block_size: "int!", quant_type: "int!", transB: ["int", 1], training_mode: ["int", 0] },
      { T: "float16 bfloat16 float32" },
    ),
    infer: (op) => [codebookProductOf(op).shape],
    evaluate: (op) => [multiply(op)],
    flops: (op) => D.product([2, lastSize(op, 0), ...codebookProductOf(op).shape]),
  },
]);
