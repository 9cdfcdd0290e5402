/** Layers whose input and weights are both dequantised bytes become integer products. */
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import { concrete } from "../../src/ops/context.ts";
import { castTo, withTrailingAxes } from "../../src/ops/elementwise/operands.ts";
import { convParameters } from "../../src/ops/product/integer.ts";
import { granularityOf } from "../../src/ops/quantise/granularity.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { sizeOf } from "../../src/tensor/shape.ts";
import { dequantiserOf, MAX_SCALE } from "./quantisers.ts";

/** The greatest product of two bytes, each less its zero point. */
const MAX_TERM = 255 ** 2;

export const sumsFit = (terms: D.Dim) => D.knownAtMost(terms, Math.floor(2 ** 31 / MAX_TERM));

/** The operands of a layer whose input has one scale, and whose weights have at most one for each entry of an axis. */
export function quantisedLayer(node: Node, patch: Rewriter, outputAxis: number) {
  const [x, w] = [0, 1].map((slot) => dequantiserOf(node.inputs[slot], patch));
  if (!x || !w) return undefined;
  const [ofInput, ofWeights] = [x, w].map((maker) => granularityOf(patch.read(maker)));
  if (ofInput.per !== "tensor" || (ofWeights.per !== "tensor" && ofWeights.axis !== outputAxis)) return undefined;
  const isModest = (scale: OutletId) =>
    patch
      .constantAt(scale)
      ?.tensor()
      .numbers()
      .every((n: number) => Math.abs(n) <= MAX_SCALE);
  const stored = patch.producer(w, 0, "QuantizeLinear") ?? w;
  if (!patch.constantAt(stored.input()) || !isModest(x.input(1)) || !isModest(w.input(1))) return undefined;
  const shared = (maker: Node, slot: number) => {
    const parameter = maker.inputs[slot];
    return parameter && (maker === x || ofWeights.per === "tensor") ? patch.op("Reshape", [parameter, []]) : parameter;
  };
  return {
    bytes: [x.input(), w.input()],
    zeros: [shared(x, 2), shared(w, 2)],
    scale: patch.op("Mul", [shared(x, 1), shared(w, 1)]),
  };
}

const scaled = (patch: Rewriter, sums: OutletId, scale: OutletId) =>
  patch.op("Mul", [castTo(patch, sums, "float32"), scale]);

/** The sums of a convolution of this rank as floats. The scale and the bias have one value, or one for each filter. */
export function scaledImage(patch: Rewriter, sums: OutletId, rank: number, scale: OutletId, bias?: OutletId): OutletId {
  const y = scaled(patch, sums, leading(patch, scale, rank - 1));
  return bias ? patch.op("Add", [y, leading(patch, bias, rank - 1)]) : y;
}

/** A vector as one that lies along the first of `rank` axes. A scalar stays one. */
const leading = (patch: Rewriter, x: OutletId, rank: number) =>
  patch.shape(x).length === 0 ? x : withTrailingAxes(patch, x, 1, rank - 1);

export const integerConv = rule({
  name: "integer-conv",
  equation: "conv(dequantise(x), dequantise(w)) = conv-integer(x, w) · x's scale · w's scale",
  exact: false,
  on: ["Conv"],
  rewrite(node, patch) {
    const [, ...filter] = concrete(patch.shape(node.input(1)));
    const layer = sumsFit(sizeOf(filter)) && quantisedLayer(node, patch, 0);
    if (!layer) return;
    const sums = patch.op("ConvInteger", [...layer.bytes, ...layer.zeros], convParameters(patch.read(node)));
    return patch.replace(node, scaledImage(patch, sums, filter.length + 1, layer.scale, node.inputs[2]));
  },
});

export const integerMatMul = rule({
  name: "integer-matmul",
  equation: "dequantise(a) × dequantise(b) = matmul-integer(a, b) · a's scale · b's scale",
  exact: false,
  on: ["MatMul", "Gemm"],
  rewrite(node, patch) {
    const [op, isGemm] = [patch.read(node), isOp(node.op, "Gemm")];
    const swaps = ["transA", "transB"].map((flag) => isGemm && op.flag(flag));
    const [summed, kept] = swaps[1] ? [1, 0] : [0, 1];
    const layer = op.rank(1) === 2 && sumsFit(op.shape(1)[summed]) && quantisedLayer(node, patch, kept);
    if (!layer) return;
    const operands = layer.bytes.map((x, slot) => (swaps[slot] ? patch.transpose(x, [1, 0]) : x));
    const y = scaled(patch, patch.op("MatMulInteger", [...operands, ...layer.zeros]), layer.scale);
    if (!isGemm) return patch.replace(node, y);
    const times = (x: OutletId, factor: string) =>
      op.float(factor) === 1 ? x : patch.op("Mul", [x, op.float(factor)]);
    const addend = op.has(2) && op.float("beta") !== 0 && times(node.input(2), "beta");
    return patch.replace(node, addend ? patch.op("Add", [times(y, "alpha"), addend]) : times(y, "alpha"));
  },
});
