/** Rules for quantised models. They must see DequantizeLinear before it is expanded. */
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import { concrete } from "../../src/ops/context.ts";
import { castTo, withTrailingAxes } from "../../src/ops/elementwise/operands.ts";
import { convParameters } from "../../src/ops/product/integer.ts";
import { granularityOf, spread } from "../../src/ops/quantise/granularity.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { type Rule, rule } from "../../src/rewrite/rule.ts";
import { DTYPES, isInteger } from "../../src/tensor/dtype.ts";
import { range, sizeOf } from "../../src/tensor/shape.ts";
import { blockedMatMul } from "./blocked.ts";
import { dequantiserOf, MAX_SCALE, unsignedActivations } from "./quantisers.ts";

/** The greatest product of two bytes, each less its zero point. */
const MAX_TERM = 255 ** 2;

const sumsFit = (terms: D.Dim) => D.knownAtMost(terms, Math.floor(2 ** 31 / MAX_TERM));

/** The operands of a layer whose input has one scale, and whose weights have at most one for each entry of an axis. */
function quantisedLayer(node: Node, patch: Rewriter, outputAxis: number) {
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

/** A vector as one that lies along the first of `rank` axes. A scalar stays one. */
const leading = (patch: Rewriter, x: OutletId, rank: number) =>
  patch.shape(x).length === 0 ? x : withTrailingAxes(patch, x, 1, rank - 1);

const integerConv = rule({
  name: "integer-conv",
  equation: "conv(dequantise(x), dequantise(w)) = conv-integer(x, w) · x's scale · w's scale",
  exact: false,
  on: ["Conv"],
  rewrite(node, patch) {
    const [, ...filter] = concrete(patch.shape(node.input(1)));
    const layer = sumsFit(sizeOf(filter)) && quantisedLayer(node, patch, 0);
    if (!layer) return;
    const sums = patch.op("ConvInteger", [...layer.bytes, ...layer.zeros], convParameters(patch.read(node)));
    const [y, bias] = [scaled(patch, sums, leading(patch, layer.scale, filter.length)), node.inputs[2]];
    return patch.replace(node, bias ? patch.op("Add", [y, leading(patch, bias, filter.length)]) : y);
  },
});

const integerMatMul = rule({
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

const gatherFirst = rule({
  name: "gather-before-dequantising",
  equation: "gather(dequantise(x), i) = dequantise(gather(x, i))",
  exact: true,
  on: ["Gather"],
  rewrite(node, patch) {
    const maker = patch.producer(node, 0, "DequantizeLinear");
    const stored = patch.constantAt(maker?.input());
    if (!maker || !stored || !isInteger(stored.dtype) || DTYPES[stored.dtype].bits > 16) return;
    const [table, scale, zero] = [maker.input(), maker.input(1), maker.inputs[2]];
    const [op, granularity] = [patch.read(node), granularityOf(patch.read(maker))];
    const axis = op.axis(op.int("axis"), op.rank(0));
    if (op.dtype(0) !== "float32" || (granularity.per === "block" && granularity.axis === axis)) return;
    // Gather takes no type of less than a byte.
    const widened = (x: OutletId) => (DTYPES[patch.dtype(x)].bits < 8 ? castTo(patch, x, "int8") : x);
    const pick = (x: OutletId) => castTo(patch, patch.op("Gather", [x, node.input(1)], { axis }), "float32");
    const parameter = (given: OutletId) => {
      if (granularity.per === "block") {
        const blocks = range(stored.shape[granularity.axis]).map((i) => Math.floor(i / granularity.size));
        const moved = granularity.axis + (granularity.axis < axis ? 0 : op.rank(1) - 1);
        return patch.op("Gather", [pick(widened(given)), blocks], { axis: moved });
      }
      const x = spread(patch.read(maker), patch, castTo(patch, given, "float32"));
      return patch.shape(x).length === 0 ? x : pick(patch.op("Expand", [x, stored.shape]));
    };
    const picked = pick(widened(table));
    const centred = zero ? patch.op("Sub", [picked, parameter(zero)]) : picked;
    return patch.replace(node, patch.op("Mul", [centred, parameter(scale)]));
  },
});

export const QUANTISED_RULES: readonly Rule[] = [
  unsignedActivations,
  integerConv,
  integerMatMul,
  blockedMatMul,
  gatherFirst,
];
