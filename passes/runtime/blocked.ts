/** Quantised weights stay packed, though the model dequantises them ahead of a product with floats. */
import type { OutletId } from "../../src/graph/ids.ts";
import { concrete } from "../../src/ops/context.ts";
import { permOf } from "../../src/ops/layout/views.ts";
import { granularityOf } from "../../src/ops/quantise/granularity.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { DTYPES, isInteger } from "../../src/tensor/dtype.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { Weight } from "../../src/tensor/weight.ts";
import { dequantiserOf } from "./quantisers.ts";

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

/** A smaller matrix takes little memory as floats, and is quicker so. */
const MIN_WEIGHTS = 2 ** 14;

/** The sizes of block to try. A larger block has fewer scales to store. */
const BLOCK_SIZES = [256, 128, 64, 32];

/** A matrix with any Transpose taken off, and whether there was one. */
function beforeTranspose(x: OutletId, patch: Rewriter): [OutletId, boolean] {
  const maker = patch.maker(x, "Transpose");
  return maker && `${permOf(patch.read(maker))}` === "1,0" ? [maker.input(), true] : [x, false];
}

/** The bytes of a matrix in the layout of MatMulNBits. Those of a table of embeddings often lie so already. */
function columnsOfBytes(stored: Weight, isTransposed: boolean, length: number): Weight {
  if (!isTransposed) return packedColumns(stored, length);
  if (stored.dtype === "uint8" && stored.shape[1] === length) return stored;
  const matrix = Weight.ofRecipe(stored.dtype, stored.shape.toReversed(), () => stored.tensor().transpose([1, 0]));
  return packedColumns(matrix, length);
}

/** A language model's last product often reads its quantised table of embeddings in this way. */
export const byteWeightsMatMul = rule({
  name: "byte-weights-matmul",
  equation: "a × dequantise(bytes, with a scale for each column) = matmul-nbits(a, packed bytes)",
  exact: false,
  on: ["MatMul"],
  rewrite(node, patch) {
    const [dequantised, isTurnedAfter] = beforeTranspose(node.input(1), patch);
    const maker = dequantiserOf(dequantised, patch);
    if (!maker) return;
    const [bytes, isTurnedBefore] = beforeTranspose(maker.input(), patch);
    const [stored, scales, zeros] = [bytes, maker.input(1), maker.inputs[2]].map((x) => patch.constantAt(x));
    if (stored?.shape.length !== 2 || stored.size < MIN_WEIGHTS || !scales || (maker.inputs[2] && !zeros)) return;
    const granularity = granularityOf(patch.read(maker));
    if (granularity.per !== "tensor" && granularity.axis !== (isTurnedAfter ? 0 : 1)) return;

    const [K, N] = concrete(patch.shape(node.input(1)));
    const size = BLOCK_SIZES.find((candidate) => K % candidate === 0) ?? Math.min(...BLOCK_SIZES);
    const blocks = Math.ceil(K / size);
    const forEachBlock = (values: Tensor) => patch.op("Expand", [values.reshape([values.size, 1]), [N, blocks]]);
    const offset = stored.dtype === "int8" ? 128 : 0;
    const origins = Array.from(zeros?.tensor().numbers() ?? [0], (zero) => zero + offset);
    const operands = [
      patch.constant(
        columnsOfBytes(stored, isTurnedAfter !== isTurnedBefore, blocks * size).reshape([N, blocks, size]),
      ),
      forEachBlock(scales.tensor()),
      origins.every((origin) => origin === 128)
        ? undefined
        : forEachBlock(Tensor.from(origins, [origins.length], "uint8")),
    ];
    const parameters = { K, N, bits: 8, block_size: size };
    return patch.replace(node, patch.op("com.microsoft.MatMulNBits", [node.input(), ...operands], parameters));
  },
});
