/** Rules on whole chains of Reshape, Flatten, Squeeze, Unsqueeze and Transpose. */
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { known } from "../../src/ops/context.ts";
import { depthToSpaceOf, spaceToDepthOf } from "../../src/ops/layout/shuffles.ts";
import { operatorsWhere } from "../../src/ops/registry.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { chainsTo, costOfSteps, mayBeStep, netCost, plansFor, RESHAPES, rearranged, stepOf } from "./chains.ts";
import { suitsGather } from "./parts.ts";
import { ifCheaper } from "./savings.ts";
import { type Shuffle, sameShuffle, shuffleOf, withinAxis } from "./shuffle.ts";

export const composeViews = rule({
  name: "compose-views",
  equation: "a chain of reshapes and transposes = at most reshape(transpose(reshape(x)))",
  exact: true,
  on: operatorsWhere(mayBeStep),
  rewrite(node, patch) {
    const steps = [known(stepOf(patch, node))];
    if (netCost(plansFor(patch, node.input(), steps)[0]) >= costOfSteps(steps)) return;
    return ifCheaper(patch.replace(node, rearranged(patch, node.input(), steps)));
  },
});

/** Replaces the longest chain that ends in a node, and for which `single` stages one op. */
function asOneOp(node: Node, patch: Rewriter, single: (x: OutletId, shuffle: Shuffle) => OutletId | undefined) {
  for (const { source, steps, freed } of chainsTo(patch, node.input(), [known(stepOf(patch, node))]).reverse()) {
    const shuffle = freed > 0 ? shuffleOf(patch.shape(source), steps) : undefined;
    const result = shuffle && shuffle.order.length > 1 ? single(source, shuffle) : undefined;
    if (result) return ifCheaper(patch.replace(node, result));
  }
  return undefined;
}

export const fuseBlockShuffle = rule({
  name: "fuse-block-shuffle",
  equation: "reshape(transpose(reshape(x))) = depthToSpace(x) or spaceToDepth(x), where it moves the same blocks",
  exact: true,
  on: RESHAPES,
  rewrite(node, patch) {
    const to = patch.shape(node.output());
    if (to.length !== 4 || patch.dtype(node.output()) !== "float32") return;
    return asOneOp(node, patch, (x, shuffle) => {
      const from = patch.shape(x);
      if (from.length !== 4) return undefined;
      const [up, down] = [D.exactDiv(to[2], from[2]), D.exactDiv(from[2], to[2])];
      const blocksize = up ?? down;
      if (typeof blocksize !== "number" || blocksize < 2) return undefined;
      const [narrow, wide] = up ? [from[3], to[3]] : [to[3], from[3]];
      if (D.knownDifferent(D.mul(narrow, blocksize), wide)) return undefined;
      const candidates = up
        ? [undefined, "CRD"].map((mode) => () => patch.op("DepthToSpace", [x], { blocksize, mode }))
        : [() => patch.op("SpaceToDepth", [x], { blocksize })];
      for (const stage of candidates) {
        const result = stage();
        const { split, perm, shape } = (up ? depthToSpaceOf : spaceToDepthOf)(patch.read(patch.node(result.node)));
        if (D.sameDims(shape, to) && sameShuffle(shuffle, shuffleOf(split, [{ perm }]))) return result;
      }
      return undefined;
    });
  },
});

export const gatherShuffledAxis = rule({
  name: "gather-shuffled-axis",
  equation: "reshape(transpose(reshape(x))) = gather(x, indices), where it only reorders the entries of one axis",
  exact: true,
  on: RESHAPES,
  rewrite: (node, patch) =>
    asOneOp(node, patch, (x, shuffle) => {
      const [from, to] = [patch.shape(x), patch.shape(node.output())];
      if (!D.sameDims(from, to)) return undefined;
      for (const axis of range(from.length).filter((axis) => suitsGather(from, axis))) {
        const inner = withinAxis(shuffle, from, axis);
        if (!inner || !D.isStatic(inner.atoms)) continue;
        const indices = Tensor.from(range(Number(from[axis])), inner.atoms, "int64").transpose(inner.order);
        return patch.op("Gather", [x, indices.reshape([indices.size])], { axis });
      }
      return undefined;
    }),
});
