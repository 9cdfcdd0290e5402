/** Which sizes cannot be 0: a node that always runs may require so, as a Reshape does of the sizes beside its -1. */
import { Proofs } from "../../src/analysis/proofs.ts";
import type * as D from "../../src/dims/index.ts";
import type { Model } from "../../src/graph/model.ts";
import { liveNodes } from "../../src/graph/order.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";

export type IsPositive = (dim: D.Dim) => boolean;

const proofsByGraph = () => new Map<Model, Proofs>();

const proofsInSweep = (): { current?: Proofs[] } => ({});

function proofsFor(patch: Rewriter): Proofs[] {
  const { root, model } = patch.sweep;
  const byGraph = patch.sharedInRun(proofsByGraph);
  return [...new Set([root, model])].map((graph) => {
    const earlier = byGraph.get(graph);
    const proofs = earlier ?? new Proofs();
    byGraph.set(graph, proofs);
    const nodes = !earlier || graph === model ? liveNodes(graph) : [];
    for (const requirement of nodes.flatMap(({ requirements }) => requirements)) proofs.learn(requirement);
    return proofs;
  });
}

/** A test for the dims that are at least 1 whenever the patch's graph runs to its end. */
export function positivity(patch: Rewriter): IsPositive {
  const cache = patch.shared(proofsInSweep);
  return (dim) => {
    if (typeof dim === "number") return dim > 0;
    cache.current ??= proofsFor(patch);
    return cache.current.some((proofs) => proofs.isPositive(dim));
  };
}
