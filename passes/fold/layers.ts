/** Layers whose parameters can take in an affine map of their input or of their output. */
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp } from "../../src/graph/op.ts";
import { concrete } from "../../src/ops/context.ts";
import { indexedAxis } from "../../src/ops/index/indices.ts";
import { gemmOf } from "../../src/ops/product/matmul.ts";
import { convWindowOf } from "../../src/ops/window/conv.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import {
  type Affine,
  affine,
  affineOf,
  at,
  type Channels,
  channelsAt,
  isModerate,
  plus,
  scales,
  shifts,
  storedAt,
  times,
  underflows,
} from "./affine.ts";
import { channelCount, type Filter, response, type Side, scaleFilter } from "./filters.ts";
import { SMALL } from "./growth.ts";
import { areSmallShifts, mayCompose } from "./shifts.ts";

export const LINEAR_OPS = ["Conv", "ConvTranspose", "Gemm", "MatMul"];

/** y = filter(x) + bias */
export interface Linear {
  readonly node: Node;
  readonly filter: Filter;
  /** The axis of the channels, in the input and in the output. */
  readonly axis: number;
}

export function linearOf(node: Node, patch: Rewriter): Linear | undefined {
  const weight = isOp(node.op, ...LINEAR_OPS) ? storedAt(patch, node.input(1)) : undefined;
  if (!weight || weight.size === 0 || node.unsupported !== undefined) return undefined;
  const op = patch.read(node);
  const layer = (axis: number, rows: Side, groups = 1) => ({ node, axis, filter: { weight, groups, rows } });
  if (isOp(node.op, "MatMul")) return weight.shape.length === 2 ? layer(op.rank(0) - 1, "input") : undefined;
  if (!isOp(node.op, "Gemm")) return layer(1, isOp(node.op, "Conv") ? "output" : "input", op.int("group"));
  const { alpha, beta, transA, transB } = gemmOf(op);
  return alpha === 1 && beta === 1 && !transA ? layer(1, transB ? "output" : "input") : undefined;
}

/** The bias in slot 2, which is 0 where there is none. Undefined unless it is a constant for each channel. */
export function biasOf(node: Node, patch: Rewriter): Channels | undefined {
  if (!node.inputs[2]) return [0];
  const bias = channelsAt(patch, node.input(2), 1);
  if (bias && isOp(node.op, "Conv") && bias.values.length > concrete(patch.shape(node.input(1)))[0]) return undefined;
  return (bias?.axis ?? 0) === 0 ? bias?.values : undefined;
}

/** Whether a changed weight can take this one's place, and not be a large second copy. */
export function isOwnWeight(patch: Rewriter, outlet: OutletId): boolean {
  const isOwn = patch.isReadOnce(outlet) && patch.maker(outlet, "Initializer", "Constant")?.id === outlet.node;
  return isOwn || (patch.constantAt(outlet)?.byteLength ?? Infinity) <= SMALL;
}

export function vector(patch: Rewriter, like: OutletId, length: number, values: Channels): OutletId {
  const full = range(length).map((channel) => at(values, channel));
  return patch.constant(Tensor.from(full, [length], patch.dtype(like)));
}

/** The layer on `x`, with one side of its filter scaled, and another bias. A MatMul's bias becomes an Add. */
function rebuilt(patch: Rewriter, { node, filter }: Linear, x: OutletId, side: Side, map: Affine, bias: Channels) {
  let weight = node.input(1);
  if (scales(map)) {
    const scaled = isOwnWeight(patch, weight) && scaleFilter(filter, side, map.scale);
    if (!scaled) return undefined;
    weight = patch.constant(scaled);
  }
  const needsBias = node.inputs[2] !== undefined || bias.some((value) => value !== 0);
  if (!needsBias) return patch.copy(node, [x, weight])[0];
  if (patch.dtype(x) === "float16" && !isModerate(affine(0, [1], bias), "float16")) return undefined;
  const addend = vector(patch, x, channelCount(filter, "output"), bias);
  if (!isOp(node.op, "MatMul")) return patch.copy(node, [x, weight, addend])[0];
  return patch.op("Add", [patch.copy(node, [x, weight])[0], addend]);
}

/** The axis of a normalisation's scale and bias, where they are vectors over the channels. */
function parameterAxis(node: Node, patch: Rewriter): number | undefined {
  if (isOp(node.op, "BatchNormalization")) return affineOf(node, patch) && 1;
  if (isOp(node.op, "InstanceNormalization")) return 1;
  if (isOp(node.op, "GroupNormalization")) return node.op.version >= 21 ? 1 : undefined;
  return isOp(node.op, "LayerNormalization", "RMSNormalization") ? patch.shape(node.input()).length - 1 : undefined;
}

/** Whether a layer's bias may take in a map of the layer's result. */
const biasTakes = (patch: Rewriter, node: Node, bias: Channels, map: Affine) =>
  mayCompose(patch, { x: node.output(), map: { scale: [1], shift: bias } }, map);

function normThen(patch: Rewriter, node: Node, map: Affine): OutletId | undefined {
  const axis = parameterAxis(node, patch);
  if (axis === undefined || axis !== (map.axis ?? axis) || node.unsupported !== undefined) return undefined;
  if (node.outputs.some(({ id }) => id.slot > 0 && patch.model.isRead(id))) return undefined;
  const [gain, bias, size] = [
    channelsAt(patch, node.input(1), 1),
    biasOf(node, patch),
    patch.shape(node.input())[axis],
  ];
  if (!gain || !bias || patch.shape(node.input(1)).length !== 1 || gain.values.length !== size) return undefined;
  if (!biasTakes(patch, node, bias, map)) return undefined;
  const next = affine(axis, times(gain.values, map.scale), plus(times(bias, map.scale), map.shift));
  const needsBias = node.inputs[2] !== undefined || shifts(next);
  if ((needsBias && isOp(node.op, "RMSNormalization")) || !isModerate(next, patch.dtype(node.input(1)))) return;
  if (underflows(next, patch.dtype(node.input(1)), gain.values)) return undefined;
  const parameters = (needsBias ? [next.scale, next.shift] : [next.scale]).map((values) =>
    vector(patch, node.input(1), size, values),
  );
  return patch.copy(node, [node.input(), ...parameters, ...node.inputs.slice(3)])[0];
}

/** A table of embeddings is the weight of a product with one-hot rows. */
function lookUpThen(patch: Rewriter, node: Node, map: Affine): OutletId | undefined {
  const [weight, last] = [storedAt(patch, node.input()), patch.shape(node.output()).length - 1];
  if (weight?.shape.length !== 2 || weight.size === 0 || indexedAxis(patch.read(node)) !== 0) return undefined;
  if (shifts(map) || last !== (map.axis ?? last) || !isOwnWeight(patch, node.input())) return undefined;
  const table = scaleFilter({ weight, groups: 1, rows: "input" }, "output", map.scale);
  return table && patch.copy(node, [patch.constant(table), node.input(1)])[0];
}

/** map(node(x)), from that node with other parameters and at most `budget` more nodes. */
export function layerThen(patch: Rewriter, node: Node, map: Affine, budget: number): OutletId | undefined {
  if (isOp(node.op, "Gather")) return lookUpThen(patch, node, map);
  const layer = linearOf(node, patch);
  if (!layer) return normThen(patch, node, map);
  if (layer.axis !== (map.axis ?? layer.axis)) return undefined;
  if (isOp(node.op, "MatMul") && shifts(map) && budget === 0) return undefined;
  const bias = biasOf(node, patch);
  if (!bias || !biasTakes(patch, node, bias, map)) return undefined;
  return rebuilt(patch, layer, node.input(), "output", map, plus(times(bias, map.scale), map.shift));
}

/** Whether a shift of the input adds the same to each output of a channel, in a place where that costs no node. */
function takesShift(patch: Rewriter, { node, axis }: Linear): boolean {
  if (isOp(node.op, "Conv")) {
    const { padsBefore, padsAfter } = convWindowOf(patch.read(node));
    return [...padsBefore, ...padsAfter].every((pad) => pad === 0);
  }
  if (!isOp(node.op, "MatMul")) return isOp(node.op, "Gemm");
  const [reader] = patch.outlet(node.output()).successors;
  const next = patch.isReadOnce(node.output()) ? affineOf(patch.node(reader.node), patch)?.map : undefined;
  return next !== undefined && shifts(next) && axis === (next.axis ?? axis);
}

/** layer(map(x)), from that layer with other parameters. */
export function layerAfter(patch: Rewriter, layer: Linear, x: OutletId, map: Affine): OutletId | undefined {
  const bias = biasOf(layer.node, patch);
  if (!bias || layer.axis !== (map.axis ?? layer.axis) || (shifts(map) && !takesShift(patch, layer))) return undefined;
  if (!shifts(map)) return rebuilt(patch, layer, x, "input", map, bias);
  // The weights may have taken in a large scale, so the shift is also judged by what it adds to each sum.
  const added = response(layer.filter, map.shift.map(Math.abs), Math.abs);
  if (!areSmallShifts(added, patch.dtype(x))) return undefined;
  return rebuilt(patch, layer, x, "input", map, plus(bias, response(layer.filter, map.shift)));
}
