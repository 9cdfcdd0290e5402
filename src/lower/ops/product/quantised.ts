/** Products of quantised operands. */
import * as D from "../../../dims/index.ts";
import { present } from "../../../errors.ts";
import { concrete } from "../../../ops/context.ts";
import { type BlockProduct, blockProductOf, roundedBlock } from "../../../ops/microsoft/blocks.ts";
import { codebookProductOf } from "../../../ops/microsoft/codebooks.ts";
import { zeroPointShapesOf } from "../../../ops/product/integer.ts";
import { windowOf } from "../../../ops/window/geometry.ts";
import type { View } from "../../../plan/buffers.ts";
import { isByte } from "../../../tensor/dtype.ts";
import * as F from "../../../tensor/formula.ts";
import { range } from "../../../tensor/shape.ts";
import { decline, type Lowering, type Lowerings, perChannel, rearranged, type Site } from "../../lowering.ts";
import { reshaped } from "../../views.ts";
import { cropped } from "../window/windows.ts";
import { matricesOf } from "./matmul.ts";

const zeroPointsOf = ({ op, plan, input }: Site) =>
  zeroPointShapesOf(op).map((shape, slot) => shape && reshaped(plan, input(slot + 2), shape));

/** The weights' zero point as a number, where it is absent or, as is usual, the middle of the type's range. */
function plainZeroPoint({ op }: Site): number | undefined {
  if (!op.has(3)) return 0;
  const middle = op.dtype(1) === "uint8" ? 128 : 0;
  const values = op.fact(3).constant?.tensor().numbers();
  return values?.every((value: number) => value === middle) ? middle : undefined;
}

const matMulInteger: Lowering = (site) => {
  const { plan, input } = site;
  const [inputZero, zeros] = zeroPointsOf(site);
  const { a, b, asMatrices } = matricesOf(input(0), input(1));
  const weightZero = plainZeroPoint(site) ?? present(zeros);
  return {
    uses: ["integerMatmul"],
    emit(result, work) {
      const epilogue = rearranged(work, asMatrices);
      plan.add({ kind: "integerMatmul", a, b, inputZero, weightZero, output: asMatrices(result), epilogue });
    },
  };
};

const convInteger: Lowering = (site) => {
  const { op, plan, input } = site;
  const [filters, perGroup, ...kernel] = concrete(op.shape(1));
  if (filters * perGroup === 0) decline("its weights are empty");
  const window = windowOf(op, kernel);
  const { strides, dilations } = window;
  const groups = op.int("group");
  const [inputZero, zeros] = zeroPointsOf(site);
  const image = cropped({ ...input(0), shape: input(0).shape.with(1, perGroup * groups) }, window);
  const perFilter = (view: View) => perChannel(reshaped(plan, view, [D.product(view.shape)]), op.rank(0));
  const weightZero = plainZeroPoint(site) ?? perFilter(present(zeros));
  const operands = { ...image, room: site.roomAround(input(0)), inputZero, weights: input(1), weightZero };
  return {
    uses: ["integerConv"],
    order: plan.capabilities.imageOrder(op.rank(0)),
    emit: (output, epilogue) =>
      plan.add({ kind: "integerConv", ...operands, strides, dilations, groups, output, epilogue }),
  };
};

/** [n, block], with a byte for each. */
function unpackedZeros({ plan, input }: Site, { n, bits, blocks, zeroBytes }: BlockProduct): View {
  const bytes = reshaped(plan, input(3), [n, zeroBytes]);
  const perByte = 8 / bits;
  const all = plan.derived(bytes, `fields of ${bits} bits`, (role) => {
    const fields = plan.allocate("uint8", [n, zeroBytes * perByte], { role });
    for (const i of range(perByte)) {
      const formula = F.and(F.div(F.input(0, "uint8"), 2 ** (i * bits)), 2 ** bits - 1);
      plan.add({
        kind: "pointwise",
        formula,
        inputs: [bytes],
        output: D.sliceLayout(fields, 1, i, zeroBytes, perByte),
      });
    }
    return fields;
  });
  return D.sliceLayout(all, 1, 0, blocks);
}

/** Packed columns of weights as [word, n] of int32. */
function wordsOf(bytes: View, columnBytes: number, n: number): View {
  const { offset, buffer } = bytes;
  if (!isByte(buffer.storage) || !D.isDense(bytes) || typeof offset !== "number" || offset % 4 !== 0)
    decline("its weights do not lie in whole words");
  return { ...bytes, dtype: "int32", ...D.denseLayout([columnBytes / 4, n], [1, 0]), offset: offset / 4 };
}

const matMulNBits: Lowering = (site) => {
  const { op, plan, input } = site;
  const product = blockProductOf(op);
  const { k: depth, n, bits, blockSize, blocks, columnBytes, zeroPoints } = product;
  if (op.has("g_idx")) decline("its kernel does not take g_idx");
  const words = wordsOf(input(1), columnBytes, n);
  const byBlock = (view: View) => D.permuteLayout(reshaped(plan, view, [n, blocks]), [1, 0]);
  const zeros =
    zeroPoints === "middle" ? undefined : byBlock(zeroPoints === "packed" ? unpackedZeros(site, product) : input(3));
  const a = input(0);
  const scales = byBlock(input(2));
  const bias = op.has("bias") ? input(5) : undefined;
  const mayRoundRows = roundedBlock(op) !== undefined && !plan.capabilities.keepsPrecision;
  const operands = { a, words, scales, zeros, bits, depth, blockSize, mayRoundRows };
  return {
    uses: ["blockMatmul"],
    tail: (sum, operand) => (bias ? F.add(sum, operand(bias)) : sum),
    emit: (output, epilogue) => plan.add({ kind: "blockMatmul", ...operands, output, epilogue }),
  };
};

const matMulBnb4: Lowering = ({ op, plan, input }) => {
  const { k: depth, n, levels, isTransposed, ...product } = codebookProductOf(op);
  if (!isTransposed) decline("its kernel needs transB");
  if (depth % 8 !== 0) decline("a column of its weights does not fill whole words");
  const words = wordsOf(input(1), depth / 2, n);
  // The file's blocks may run from one column into the next, so they are cut into pieces that do not.
  let blockSize = product.blockSize;
  while (depth % blockSize !== 0) blockSize /= 2;
  const pieces = product.blockSize / blockSize;
  const given = reshaped(plan, input(2), [D.product(input(2).shape), 1]);
  const all = plan.derived(given, `${pieces} copies of each`, (role) => {
    const repeated = plan.allocate("float32", given.shape.with(1, pieces), { role });
    plan.copy(D.broadcastLayout(given, repeated.shape), repeated);
    return repeated;
  });
  const scales = { ...all, ...D.denseLayout([depth / blockSize, n], [1, 0]) };
  const a = input(0);
  return {
    uses: ["blockMatmul"],
    emit: (output, epilogue) =>
      plan.add({ kind: "blockMatmul", a, words, scales, levels, bits: 4, depth, blockSize, output, epilogue }),
  };
};

export const QUANTISED: Lowerings = {
  MatMulInteger: matMulInteger,
  ConvInteger: convInteger,
  "com.microsoft.MatMulNBits": matMulNBits,
  "com.microsoft.MatMulBnb4": matMulBnb4,
};
