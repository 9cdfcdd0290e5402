/** Rules that keep the activations of a quantised network in bytes, and make their quantisers cheap. */
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import type { OpContext } from "../../src/ops/context.ts";
import { castTo } from "../../src/ops/elementwise/operands.ts";
import { granularityOf } from "../../src/ops/quantise/granularity.ts";
import { definitionOf } from "../../src/ops/registry.ts";
import { movesFirstInputOnly } from "../../src/ops/traits.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { type Rule, rule } from "../../src/rewrite/rule.ts";
import { type DType, isByte } from "../../src/tensor/dtype.ts";
import { Tensor } from "../../src/tensor/tensor.ts";

/** Scales beyond this, or under its inverse, could overflow in one form of an expression and not in another. */
export const MAX_SCALE = 2 ** 32;

/** The DequantizeLinear that makes a value, if that is (bytes - zero) · scale in float32, without blocks. */
export function dequantiserOf(value: OutletId | undefined, patch: Rewriter): Node | undefined {
  const maker = patch.maker(value, "DequantizeLinear");
  if (!maker || !isByte(patch.dtype(maker.input())) || granularityOf(patch.read(maker)).per === "block") return;
  return [maker.input(1), maker.output()].every((x) => patch.dtype(x) === "float32") ? maker : undefined;
}

/** How a QuantizeLinear or a DequantizeLinear maps bytes to float32. */
interface Grid {
  readonly dtype: DType;
  readonly scale: number;
  readonly zero: number;
}

/** The grid of a node, if it has one constant zero point and one constant scale, which is positive and modest. */
function gridOf(node: Node, patch: Rewriter): Grid | undefined {
  const ends = [node.input(), node.output()].map((x) => patch.dtype(x));
  const [real, dtype] = isOp(node.op, "QuantizeLinear") ? ends : ends.reverse();
  if (real !== "float32" || !isByte(dtype) || patch.dtype(node.input(1)) !== "float32") return;
  if (isOp(node.op, "QuantizeLinear") && patch.read(node).flag("precision")) return;
  const numberAt = (x: OutletId) => {
    const constant = patch.constantAt(x);
    return constant?.size === 1 ? Number(constant.tensor().numbers()[0]) : Number.NaN;
  };
  const scale = numberAt(node.input(1));
  const zero = node.inputs[2] ? numberAt(node.input(2)) : 0;
  const isUsable = scale >= 1 / MAX_SCALE && scale <= MAX_SCALE && !Number.isNaN(zero);
  return isUsable && granularityOf(patch.read(node)).per === "tensor" ? { dtype, scale, zero } : undefined;
}

const isLayer = ({ op }: Node) => isOp(op, "Conv", "ConvTranspose", "Gemm", "MatMul");

/** The tiles for bytes take unsigned activations. The conversion becomes part of the epilogue that quantises them. */
export const unsignedActivations = rule({
  name: "unsigned-activations",
  equation: "dequantise(x, zero) = dequantise(uint8(x + 128), zero + 128), for x of int8",
  exact: true,
  on: ["DequantizeLinear"],
  rewrite(node, patch) {
    const quantiser = patch.producer(node, 0, "QuantizeLinear");
    const grid = quantiser && !patch.constantAt(quantiser.input()) ? gridOf(node, patch) : undefined;
    if (grid?.dtype !== "int8") return;
    // Where the bytes have other readers, all must agree, or both forms would be stored.
    const feedsLayer = patch.outlet(node.output()).successors.some((inlet) => isLayer(patch.node(inlet.node)));
    if (!feedsLayer && patch.isReadOnce(node.input())) return;
    const raised = castTo(patch, patch.op("Add", [castTo(patch, node.input(), "int32"), 128]), "uint8");
    const parameters = [Tensor.scalar(grid.scale), Tensor.scalar(grid.zero + 128, "uint8")];
    return patch.replace(node, patch.op("DequantizeLinear", [raised, ...parameters]));
  },
});

const skipRequantising = rule({
  name: "skip-requantising",
  equation: "quantise(dequantise(x)) = x, where both have one scale and zero point",
  exact: true,
  on: ["QuantizeLinear"],
  rewrite(node, patch) {
    const maker = patch.producer(node, 0, "DequantizeLinear");
    const [from, to] = [maker && gridOf(maker, patch), gridOf(node, patch)];
    if (!maker || !from || !to) return;
    if (from.dtype !== to.dtype || from.scale !== to.scale || from.zero !== to.zero) return;
    return patch.replace(node, maker.input());
  },
});

/** Whether each element of a node's result is one of its first input, or the greatest of several. */
export function picksElements(node: Node, read: (node: Node) => OpContext): boolean {
  if (isOp(node.op, "MaxPool")) return !read(node).wants(1);
  if (!isOp(node.op, "Resize")) return movesFirstInputOnly(node.op) && node.outputs.length === 1;
  const op = read(node);
  return op.string("mode") === "nearest" && op.string("coordinate_transformation_mode", "") !== "tf_crop_and_resize";
}

/**
 * A quantiser that has moved ahead of a node meets the dequantiser there, and often cancels it. Such inputs hold no
 * NaN, so quantising keeps their order.
 */
const quantiseBeforeMoving = rule({
  name: "quantise-before-moving",
  equation: "quantise(move(dequantise(x))) = move(quantise(dequantise(x))), for Concat, MaxPool, Reshape and the like",
  exact: true,
  on: ["QuantizeLinear"],
  rewrite(node, patch) {
    const mover = patch.producer(node, 0);
    if (!mover || !gridOf(node, patch) || !patch.isReadOnce(node.input()) || !patch.isReadOnce(mover.output())) return;
    const isConcat = isOp(mover.op, "Concat");
    if (!isConcat && !picksElements(mover, (picker) => patch.read(picker))) return;
    const isDequantised = (x: OutletId) => {
      const maker = patch.maker(x, "DequantizeLinear");
      return maker !== undefined && !patch.constantAt(maker.input()) && gridOf(maker, patch) !== undefined;
    };
    const moved = isConcat ? mover.sources() : [mover.input()];
    if (!moved.some(isDequantised)) return;
    const quantised = (x: OutletId) => patch.add(node.op, node.inputs.with(0, x))[0];
    const inputs = mover.inputs.map((x, slot) => (x && slot < moved.length ? quantised(x) : x));
    // MaxPool takes bytes from opset 12 on, and the meaning of its attributes has not changed.
    const op = isOp(mover.op, "MaxPool") ? { ...mover.op, version: Math.max(mover.op.version, 12) } : mover.op;
    return patch.replace(node, patch.add(op, inputs)[0]);
  },
});

/** y / scale, where y is a quantised layer's result, perhaps after a Relu or a Clip. The weights take the division. */
function dividedLayer(y: OutletId, scale: number, patch: Rewriter): OutletId | undefined {
  const node = patch.maker(y);
  if (!node || !patch.isReadOnce(y) || !patch.isReadOnce(node.output())) return;
  const divided = (x: OutletId | undefined) => x && patch.op("Div", [x, scale]);
  if (isOp(node.op, "Relu", "LeakyRelu") || (isOp(node.op, "Clip") && node.op.attributes.size === 0)) {
    const input = dividedLayer(node.input(), scale, patch);
    return input && patch.copy(node, [input, ...node.inputs.slice(1).map(divided)])[0];
  }
  if (!isLayer(node) || !dequantiserOf(node.input(), patch)) return;
  const weights = dequantiserOf(node.input(1), patch);
  const scales = patch.constantAt(weights?.input(1))?.tensor();
  if (!weights || !scales || !patch.constantAt((patch.producer(weights, 0, "QuantizeLinear") ?? weights).input()))
    return;
  const quotients = Array.from(scales.numbers(), (own) => own / scale);
  if (!quotients.every((quotient) => Math.abs(quotient) <= MAX_SCALE)) return;
  const [smaller] = patch.add(weights.op, weights.inputs.with(1, patch.constant(Tensor.from(quotients, scales.shape))));
  return patch.copy(node, [node.input(), smaller, ...node.inputs.slice(2).map(divided)])[0];
}

/** A division for each result would take longer than all the rest of an epilogue. */
const scaleWeightsForQuantiser = rule({
  name: "scale-weights-for-quantiser",
  equation: "quantise(layer(x, w, b), scale) = quantise(layer(x, w / scale, b / scale), 1)",
  exact: false,
  on: ["QuantizeLinear"],
  rewrite(node, patch) {
    const grid = gridOf(node, patch);
    const y = grid && grid.scale !== 1 ? dividedLayer(node.input(), grid.scale, patch) : undefined;
    if (!grid || !y) return;
    return patch.replace(node, patch.op("QuantizeLinear", [y, Tensor.scalar(1), Tensor.scalar(grid.zero, grid.dtype)]));
  },
});

/** These must see a layer before it has become an integer product. */
export const QUANTISER_RULES: readonly Rule[] = [skipRequantising, quantiseBeforeMoving, scaleWeightsForQuantiser];

/** A dequantiser with one elementwise reader joins that reader's loop, so its floats are never stored. */
export const dequantiseForEachReader = rule({
  name: "dequantise-for-each-reader",
  equation: "let y = dequantise(x) in (f(y), g(y)) = (f(dequantise(x)), g(dequantise(x))), for an elementwise f",
  exact: true,
  on: "any",
  rewrite(node, patch) {
    if (!definitionOf(node.op)?.formula && !isOp(node.op, "QuantizeLinear")) return;
    const isShared = (x: OutletId) =>
      isOp(patch.node(x.node).op, "DequantizeLinear") &&
      patch.outlet(x).successors.some((inlet) => inlet.node !== node.id);
    const shared = node.sources().find(isShared);
    if (!shared) return;
    const maker = patch.node(shared.node);
    const [own] = patch.add(maker.op, maker.inputs);
    const inputs = node.inputs.map((x) => (x === shared ? own : x));
    return patch.replaceAll(node, patch.copy(node, inputs));
  },
});
