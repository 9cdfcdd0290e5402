/** Merges parallel convolutions of one input, as RepVGG has them for training, into one convolution. */
import { isLearnedLayer } from "../../src/analysis/roundoff.ts";
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import { isOp } from "../../src/graph/op.ts";
import { concrete } from "../../src/ops/context.ts";
import { convWindowOf } from "../../src/ops/window/conv.ts";
import type { Window } from "../../src/ops/window/geometry.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { range, sameShape, sizeOf } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { Weight } from "../../src/tensor/weight.ts";
import { affine, affineOf, at, type Channels, plus } from "./affine.ts";
import type { Filter } from "./filters.ts";
import { biasOf, isOwnWeight, linearOf, vector } from "./layers.ts";
import { mayRoundShift } from "./shifts.ts";

/** conv(x, filter) + bias */
interface ConvBranch {
  readonly x: OutletId;
  readonly filter: Filter;
  readonly bias: Channels;
  readonly window: Pick<Window, "kernel" | "strides" | "dilations" | "padsBefore">;
}

function convBranch(patch: Rewriter, outlet: OutletId): ConvBranch | undefined {
  const node = patch.node(outlet.node);
  const layer = isOp(node.op, "Conv") && patch.isReadOnce(outlet) ? linearOf(node, patch) : undefined;
  const bias = layer && biasOf(node, patch);
  return bias && { x: node.input(), filter: layer.filter, bias, window: convWindowOf(patch.read(node)) };
}

/** The host's input, or a map of its channels, as a convolution of one tap in the host's groups. */
function skipBranch(patch: Rewriter, outlet: OutletId, host: ConvBranch): ConvBranch | undefined {
  const { x, map } = (outlet !== host.x && affineOf(patch.node(outlet.node), patch)) || {
    x: outlet,
    map: affine(1, [1]),
  };
  if (x !== host.x || (map.axis ?? 1) !== 1 || !mayRoundShift(patch, { x, map })) return undefined;
  const { dtype, shape } = host.filter.weight;
  const [rows, columns] = shape;
  const ones = host.window.kernel.map(() => 1);
  if (rows !== patch.shape(x)[1]) return undefined;
  const weight = Weight.ofRecipe(dtype, [rows, columns, ...ones], () => {
    const diagonal = new Float64Array(rows * columns);
    for (const row of range(rows)) diagonal[row * columns + (row % columns)] = at(map.scale, row);
    return Tensor.from(diagonal, undefined, dtype);
  });
  const window = { kernel: ones, strides: ones, dilations: ones, padsBefore: ones.map(() => 0) };
  return { x, filter: { ...host.filter, weight }, bias: map.shift, window };
}

/** For each of the guest's taps, the host's tap that reads the same element. Undefined if one has none. */
function placesIn(host: ConvBranch["window"], guest: ConvBranch["window"]): number[] | undefined {
  if (!sameShape(host.strides, guest.strides)) return undefined;
  const leads = concrete(host.padsBefore.map((pad, axis) => D.sub(pad, guest.padsBefore[axis])));
  let places = [0];
  for (const [axis, size] of host.kernel.entries()) {
    const taps = range(guest.kernel[axis]).map(
      (tap) => (leads[axis] + tap * guest.dilations[axis]) / host.dilations[axis],
    );
    if (!taps.every((tap) => Number.isInteger(tap) && tap >= 0 && tap < size)) return undefined;
    places = places.flatMap((place) => taps.map((tap) => place * size + tap));
  }
  return places;
}

function summed(host: Weight, guest: Weight, places: readonly number[]): Tensor {
  const sums = Float64Array.from(host.tensor().numbers());
  const added = guest.tensor().numbers();
  const taps = sizeOf(host.shape.slice(2));
  for (let first = 0, i = 0; first < sums.length; first += taps) {
    for (const place of places) sums[first + place] += added[i++];
  }
  return Tensor.from(sums, host.shape, host.dtype);
}

export const sumBranches = rule({
  name: "sum-branches",
  equation: "conv(x, a) + conv(x, b) = conv(x, a + b), where b's taps are among a's; likewise conv(x, a) + x·s + t",
  exact: false,
  on: ["Add"],
  rewrite(node, patch) {
    if (patch.dtype(node.output()) !== "float32") return;
    for (const [own, other] of [node.sources(), node.sources().toReversed()]) {
      const host = convBranch(patch, own);
      const guest = host && (skipBranch(patch, other, host) ?? convBranch(patch, other));
      if (!guest || guest.x !== host.x || guest.filter.groups !== host.filter.groups) continue;
      const conv = patch.node(own.node);
      const { weight } = host.filter;
      const places = D.sameDims(patch.shape(own), patch.shape(other)) && placesIn(host.window, guest.window);
      if (!places || !isOwnWeight(patch, conv.input(1))) continue;
      // A filter such as [1, -1] gives exact differences, which the other branch's weights would spoil.
      const convs = [own, other]
        .map(({ node }) => patch.node(node))
        .filter((branch) => branch.output() !== host.x && isOp(branch.op, "Conv"));
      if (!convs.every((branch) => isLearnedLayer(patch.model, branch, 1))) continue;
      const sum = Weight.ofRecipe(weight.dtype, weight.shape, () => summed(weight, guest.filter.weight, places));
      const bias = vector(patch, host.x, weight.shape[0], plus(host.bias, guest.bias));
      return patch.replaceAll(node, patch.copy(conv, [host.x, patch.constant(sum), bias]));
    }
    return undefined;
  },
});
