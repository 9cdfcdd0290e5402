/** Weights that are quantised in blocks stay packed, though the model dequantises them ahead of a product. */
import { concrete } from "../../src/ops/context.ts";
import { granularityOf } from "../../src/ops/quantise/granularity.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { DTYPES, isInteger } from "../../src/tensor/dtype.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { Weight } from "../../src/tensor/weight.ts";

/** Each column of a matrix as a row of `length` unsigned fields. A signed value moves up by half its range. */
function packedColumns(matrix: Weight, length: number): Weight {
  const [[rows, columns], { kind, bits }] = [matrix.shape, DTYPES[matrix.dtype]];
  const [width, offset] = [Math.ceil((length * bits) / 8), kind === "int" ? 2 ** (bits - 1) : 0];
  return Weight.ofRecipe("uint8", [columns, width], () => {
    const [values, bytes] = [matrix.tensor().numbers(), new Uint8Array(columns * width)];
    for (let i = 0; i < rows; i++) {
      const [byte, shift] = [(i * bits) >> 3, (i * bits) & 7];
      for (let j = 0; j < columns; j++) bytes[j * width + byte] |= (values[i * columns + j] + offset) << shift;
    }
    return new Tensor("uint8", [columns, width], bytes);
  });
}

export const blockedMatMul = rule({
  name: "blocked-matmul",
  equation: "a × dequantise(w, in blocks of rows) = matmul-nbits(a, packed w)",
  exact: false,
  on: ["MatMul"],
  rewrite(node, patch) {
    const maker = patch.producer(node, 1, "DequantizeLinear");
    const weights = patch.constantAt(maker?.input());
    if (!maker || weights?.shape.length !== 2 || !isInteger(weights.dtype)) return;
    const [granularity, { kind, bits }] = [granularityOf(patch.read(maker)), DTYPES[weights.dtype]];
    if (granularity.per !== "block" || granularity.axis !== 0 || bits > 8) return;
    const [[K, N], { size }] = [weights.shape, granularity];
    if (K * N === 0 || size < 16 || !Number.isInteger(Math.log2(size))) return;
    const [scale, zero] = [maker.input(1), maker.inputs[2]];
    if (patch.dtype(scale) !== patch.dtype(maker.output()) || (zero && !patch.constantAt(zero))) return;

    const [blocks] = concrete(patch.shape(scale));
    const origin = kind === "int" ? undefined : Weight.of(Tensor.scalar(0, weights.dtype).broadcastTo([blocks, N]));
    const zeros = patch.constantAt(zero) ?? origin;
    const operands = [
      patch.constant(packedColumns(weights, blocks * size)),
      patch.transpose(scale, [1, 0]),
      zeros && patch.constant(packedColumns(zeros, blocks)),
    ];
    const parameters = { K, N, bits, block_size: size };
    return patch.replace(node, patch.op("com.microsoft.MatMulNBits", [node.input(), ...operands], parameters));
  },
});
