/** The ops that an affine map can cross: f(map(x)) = map'(f(x)). */
import * as D from "../../src/dims/index.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp, type Op } from "../../src/graph/op.ts";
import { permOf } from "../../src/ops/layout/views.ts";
import { isReshape, neverRounds } from "../../src/ops/traits.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { range } from "../../src/tensor/shape.ts";
import { type Affine, affine, at, shifts, shrinksFar } from "./affine.ts";

/** f(s·x) = s·f(x) for s > 0, element by element. */
const RECTIFIERS = ["Relu", "LeakyRelu", "PRelu"];

const POOLS = ["MaxPool", "GlobalMaxPool", "AveragePool", "GlobalAveragePool"];

/** These move each element of their input to another place, across the channels. */
const SHUFFLES = ["DepthToSpace", "SpaceToDepth"];

/** Whether `cross` knows an op. */
export const mayBeCrossed = (op: Op): boolean =>
  isReshape(op) || isOp(op, "Transpose", ...SHUFFLES, ...RECTIFIERS, ...POOLS);

/** The same map of the same elements under another shape, if one axis of that decides the channel. */
function reshaped(map: Affine, from: readonly D.Dim[], to: readonly D.Dim[]): Affine | undefined {
  if (map.axis === undefined) return map;
  const count = Math.max(map.scale.length, map.shift.length);
  const stride = D.product(from.slice(map.axis + 1));
  for (const [axis, size] of to.entries()) {
    if (typeof size !== "number" || size < count) continue;
    const inner = D.product(to.slice(axis + 1));
    const run = inner === 0 ? undefined : D.exactDiv(stride, inner);
    if (typeof run !== "number" || size % (run * count) !== 0) continue;
    const [scale, shift] = [map.scale, map.shift].map((values) =>
      range(size).map((index) => at(values, Math.floor(index / run) % count)),
    );
    return affine(axis, scale, shift);
  }
  return undefined;
}

/** The map as it is on the other side of a node: before it when going "up", after it when going "down". */
export function cross(patch: Rewriter, node: Node, map: Affine, direction: "up" | "down"): Affine | undefined {
  if (node.unsupported !== undefined || node.outputs.length > 1) return undefined;
  if (isOp(node.op, "Transpose")) {
    if (map.axis === undefined) return map;
    const perm = permOf(patch.read(node));
    return { ...map, axis: direction === "up" ? perm[map.axis] : perm.indexOf(map.axis) };
  }
  if (isReshape(node.op)) {
    const [input, output] = [node.input(), node.output()].map((outlet) => patch.shape(outlet));
    return direction === "up" ? reshaped(map, output, input) : reshaped(map, input, output);
  }
  if (isOp(node.op, ...SHUFFLES)) return map.axis === undefined ? map : undefined;
  if (shifts(map) || !map.scale.every((value) => value > 0)) return undefined;
  // An op that shrinks some values would see them larger than the original ever has them, and they could overflow.
  const dtype = patch.dtype(node.output());
  const mayOverflow =
    direction === "up" ? dtype === "float16" && map.scale.some((value) => value > 1) : shrinksFar(map, dtype);
  if (mayOverflow && !neverRounds(node.op)) return undefined;
  return isOp(node.op, ...RECTIFIERS) || (isOp(node.op, ...POOLS) && (map.axis ?? 1) === 1) ? map : undefined;
}
