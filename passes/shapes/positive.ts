/** Which sizes cannot be 0: a node that always runs may require so, as a Reshape does of the sizes beside its -1. */
import * as D from "../../src/dims/index.ts";
import type { Requirement } from "../../src/graph/fact.ts";
import type { Model } from "../../src/graph/model.ts";
import { liveNodes } from "../../src/graph/order.ts";
import { ifDetermined } from "../../src/ops/context.ts";
import type { Rewriter, Sweep } from "../../src/rewrite/rewriter.ts";

export type IsPositive = (dim: D.Dim) => boolean;

/** What the requirements of one graph prove. It stays true once the nodes that had them are rewritten. */
class Proofs {
  /** Of symbols, and of dims and their atoms. */
  private readonly symbols = new Set<string>();
  private readonly keys = new Set<string>();
  /** Sums, each the product of factors that are positive too. */
  private readonly products: D.Dim[] = [];
  private readonly seen = new Set<string>();
  private readonly answers = new Map<string, boolean>();

  learn(graph: Model): void {
    for (const requirement of liveNodes(graph).flatMap(({ requirements }) => requirements)) {
      const key = `${requirement.relation} ${D.keyOf(requirement.left)} ${D.keyOf(requirement.right)}`;
      if (this.seen.has(key)) continue;
      this.seen.add(key);
      this.answers.clear();
      ifDetermined(() => this.assume(requirement));
    }
  }

  isPositive(dim: D.Dim): boolean {
    if (typeof dim === "number") return dim > 0;
    const answer = this.answers.get(dim.key) ?? ifDetermined(() => this.prove(dim)) ?? false;
    this.answers.set(dim.key, answer);
    return answer;
  }

  private prove(dim: D.Expression): boolean {
    const [{ coefficient, atoms }, ...others] = D.structureOf(dim);
    if (this.keys.has(dim.key)) return true;
    if (others.length === 0 && coefficient > 0 && atoms.every(({ key }) => this.keys.has(key))) return true;
    if (D.knownAtMost(0, dim) && this.products.some((product) => D.exactDiv(product, dim) !== undefined)) return true;
    // s >= 1 is s = t + 1 with t >= 0, which is what the bounds take a symbol to be.
    const shifted = D.substitute(dim, ({ key }) => (this.symbols.has(key) ? D.add(D.fresh("data"), 1) : undefined));
    return D.knownAtMost(1, shifted);
  }

  private assume({ relation, left, right }: Requirement): void {
    if (relation === "broadcasts") return;
    for (const { key, kind } of [left, right].flatMap(D.symbolsOf)) {
      if (kind === "value" || this.symbols.has(key)) continue;
      const gap = ifDetermined(() => D.substitute(D.sub(right, left), (other) => (other.key === key ? 0 : undefined)));
      if (gap === undefined) continue;
      if (relation === "equal" ? D.knownDifferent(gap, 0) : D.knownAtMost(gap, -1)) this.symbols.add(key);
    }
    if (typeof right === "number" || !D.knownAtMost(1, left)) return;
    this.keys.add(right.key);
    const [{ atoms }, ...others] = D.structureOf(right);
    if (others.length > 0) this.products.push(right);
    else for (const { key, interval } of atoms) if (interval[0] >= 0) this.keys.add(key);
  }
}

const proofsByRun = new WeakMap<Sweep["analysis"], Map<Model, Proofs>>();

const proofsInSweep = (): { current?: Proofs[] } => ({});

function proofsFor({ analysis, root, model }: Sweep): Proofs[] {
  const byGraph = proofsByRun.get(analysis) ?? new Map<Model, Proofs>();
  proofsByRun.set(analysis, byGraph);
  return [...new Set([root, model])].map((graph) => {
    const earlier = byGraph.get(graph);
    const proofs = earlier ?? new Proofs();
    byGraph.set(graph, proofs);
    if (!earlier || graph === model) proofs.learn(graph);
    return proofs;
  });
}

/** Tells the dims that are at least 1 whenever the patch's graph runs to its end. */
export function positivity(patch: Rewriter): IsPositive {
  const cache = patch.shared(proofsInSweep);
  return (dim) => {
    if (typeof dim === "number") return dim > 0;
    cache.current ??= proofsFor(patch.sweep);
    return cache.current.some((proofs) => proofs.isPositive(dim));
  };
}
