/** Products of quantised operands. */
import * as D from "../../../dims/index.ts";
import {
  blockProduct,
  centredPairs,
  conv,
  copy,
  type Epilogue,
  offsetOfBytes,
  pointwise,
  signedPairs,
  type View,
} from "../../../backends/cpu/index.ts";
import { concrete } from "../../../ops/context.ts";
import { type BlockProduct, blockProductOf } from "../../../ops/microsoft/blocks.ts";
import { codebookProductOf } from "../../../ops/microsoft/codebooks.ts";
import { zeroPointShapesOf } from "../../../ops/product/integer.ts";
import { windowOf } from "../../../ops/window/geometry.ts";
import * as F from "../../../tensor/formula.ts";
import { range } from "../../../tensor/shape.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import { reshaped } from "../layout.ts";
import { type Lowering, type Lowerings, type Producer, perChannel, type Site } from "../../lowering.ts";
import { productOfViews } from "./matmul.ts";
import { channelsLast, cropped } from "../window/windows.ts";

const SUMS: Epilogue = { formula: F.input(0, "int32"), inputs: [] };

const zeroPointsOf = ({ op, schedule, input }: Site) =>
  zeroPointShapesOf(op).map((shape, slot) => shape && reshaped(schedule, input(slot + 2), shape));

/**
 * Weights are multiplied as signed bytes w, without their zero point: Σ a (w - z) = Σ a w - z Σ a. `totalsOf` gives Σ a
 * as a product with ones, and `zero` broadcasts to the output.
 */
function lessZeroPoint(site: Site, zero: View | undefined, totalsOf: (one: View) => View): Producer["tail"] {
  const offset = offsetOfBytes(site.input(1));
  const values = zero ? site.op.fact(3).constant?.tensor().numbers() : [0];
  if (values?.every((value: number) => value === offset)) return undefined;
  const totals = totalsOf(site.constant(Tensor.scalar(1, "int8")));
  return (sum, operand) => {
    const z = zero ? F.sub(F.cast(operand(zero), "int32"), offset) : -offset;
    return F.sub(sum, F.mul(operand(totals), z));
  };
}

const matMulInteger: Lowering = (site) => {
  const { op, schedule, input, outputShape } = site;
  const [aZero, bZero] = zeroPointsOf(site);
  const a = centredPairs(schedule, input(0), aZero, op.rank(0) - 1);
  const summed = Math.max(op.rank(1) - 2, 0);
  // A row leaves no axis in the result.
  const zero =
    bZero && op.rank(0) === 1 && bZero.shape.length > 1
      ? reshaped(schedule, bZero, bZero.shape.toSpliced(-2, 1))
      : bZero;
  const tail = lessZeroPoint(site, zero, (one) => {
    const totals = schedule.allocate("int32", a.shape.with(-1, 1));
    const ones = signedPairs(schedule, D.broadcastLayout(one, [op.shape(1)[summed], 1]), 0);
    productOfViews(schedule, a, ones).emit(totals, SUMS);
    return op.rank(1) === 1 ? reshaped(schedule, totals, outputShape()) : totals;
  });
  return { ...productOfViews(schedule, a, signedPairs(schedule, input(1), summed)), tail };
};

const convInteger: Lowering = (site) => {
  const { op, schedule, input, outputShape } = site;
  const [filters, perGroup, ...kernel] = concrete(op.shape(1));
  if (filters * perGroup === 0) return undefined;
  const window = windowOf(op, kernel);
  const { strides, dilations } = window;
  const [groups, rank, order] = [op.int("group"), op.rank(0), channelsLast(op.rank(0))];
  const [xZero, wZero] = zeroPointsOf(site);
  const { input: image, padsBefore } = cropped(
    { ...input(0), shape: input(0).shape.with(1, perGroup * groups) },
    window,
  );
  const shared = { input: centredPairs(schedule, image, xZero, 1, groups), strides, dilations, padsBefore, groups };
  const convolve = (bytes: View, output: View, epilogue: Epilogue) =>
    conv(schedule, { ...shared, weights: signedPairs(schedule, bytes, 1), output, epilogue });

  const zero = wZero && perChannel(reshaped(schedule, wZero, [D.product(wZero.shape)]), rank);
  const tail = lessZeroPoint(site, zero, (one) => {
    const totals = schedule.allocate("int32", outputShape().with(1, groups), { order });
    convolve(D.broadcastLayout(one, [groups, perGroup, ...kernel]), totals, SUMS);
    if (groups === 1) return totals;
    const repeated = schedule.allocate("int32", outputShape(), { order });
    const shape = totals.shape.toSpliced(2, 0, filters / groups);
    const from = { ...totals, shape, strides: totals.strides.toSpliced(2, 0, 0) };
    copy(schedule, from, { ...repeated, shape, strides: repeated.strides.toSpliced(1, 0, filters / groups) });
    return repeated;
  });
  const weights = input(1);
  return { order, tail, emit: (output, epilogue) => convolve(weights, output, epilogue) };
};

/** [n, block], with a byte for each. */
function unpackedZeros({ schedule, input }: Site, { n, bits, blocks, zeroBytes }: BlockProduct): View {
  const bytes = reshaped(schedule, input(3), [n, zeroBytes]);
  const perByte = 8 / bits;
  const all = schedule.packed(bytes, `fields of ${bits} bits`, (constant) => {
    const fields = schedule.allocate("uint8", [n, zeroBytes * perByte], { constant });
    for (const i of range(perByte)) {
      const formula = F.and(F.div(F.input(0, "uint8"), 2 ** (i * bits)), 2 ** bits - 1);
      pointwise(schedule, { formula, inputs: [bytes], output: D.sliceLayout(fields, 1, i, zeroBytes, perByte) });
    }
    return fields;
  });
  return D.sliceLayout(all, 1, 0, blocks);
}

/** Packed columns of weights as [word, n] of int32, if they lie so that they can be read as words. */
function wordsOf(bytes: View, columnBytes: number, n: number): View | undefined {
  const { offset } = bytes;
  if (!D.isDense(bytes) || typeof offset !== "number" || offset % 4 !== 0) return undefined;
  return { ...bytes, dtype: "int32", ...D.denseLayout([columnBytes / 4, n], [1, 0]), offset: offset / 4 };
}

const matMulNBits: Lowering = (site) => {
  const { op, schedule, input } = site;
  const product = blockProductOf(op);
  const { k: depth, n, bits, blockSize, blocks, columnBytes, zeroPoints } = product;
  if (op.has("g_idx") || (depth * bits) % 32 !== 0) return undefined;
  const words = wordsOf(input(1), columnBytes, n);
  if (!words) return undefined;
  const byBlock = (view: View) => D.permuteLayout(reshaped(schedule, view, [n, blocks]), [1, 0]);
  const zeros =
    zeroPoints === "middle" ? undefined : byBlock(zeroPoints === "packed" ? unpackedZeros(site, product) : input(3));
  const [a, scales, bias] = [input(0), byBlock(input(2)), op.has("bias") ? input(5) : undefined];
  return {
    tail: (sum, operand) => (bias ? F.add(sum, operand(bias)) : sum),
    emit: (output, epilogue) =>
      blockProduct(schedule, { a, words, scales, zeros, bits, depth, blockSize, output, epilogue }),
  };
};

const matMulBnb4: Lowering = ({ op, schedule, input }) => {
  const { k: depth, n, levels, isTransposed, ...product } = codebookProductOf(op);
  if (!isTransposed || depth % 8 !== 0) return undefined;
  const words = wordsOf(input(1), depth / 2, n);
  if (!words) return undefined;
  // The file's blocks may run from one column into the next, so they are cut into pieces that do not.
  let blockSize = product.blockSize;
  while (depth % blockSize !== 0) blockSize /= 2;
  const pieces = product.blockSize / blockSize;
  const given = reshaped(schedule, input(2), [D.product(input(2).shape), 1]);
  const all = schedule.packed(given, `${pieces} copies of each`, (constant) => {
    const repeated = schedule.allocate("float32", given.shape.with(1, pieces), { constant });
    copy(schedule, D.broadcastLayout(given, repeated.shape), repeated);
    return repeated;
  });
  const scales = { ...all, ...D.denseLayout([depth / blockSize, n], [1, 0]) };
  const a = input(0);
  return {
    emit: (output, epilogue) =>
      blockProduct(schedule, { a, words, scales, levels, bits: 4, depth, blockSize, output, epilogue }),
  };
};

export const QUANTISED: Lowerings = {
  MatMulInteger: matMulInteger,
  ConvInteger: convInteger,
  "com.microsoft.MatMulNBits": matMulNBits,
  "com.microsoft.MatMulBnb4": matMulBnb4,
};
