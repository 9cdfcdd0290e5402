/** Decision trees in flat arrays: the one form into which every tree ensemble is read. */
import type { OpContext } from "../context.ts";

/** The outcomes of comparing a feature with a branch's threshold, or with its set of members. */
export const LESS = 1;
export const EQUAL = 2;
export const GREATER = 4;
export const MISSING = 8;
export const MEMBER = 16;

/** When each mode takes the true branch, in the order of TreeEnsemble's codes. NaN is unequal to everything. */
export const MODES: ReadonlyMap<string, number> = new Map([
  ["BRANCH_LEQ", LESS | EQUAL],
  ["BRANCH_LT", LESS],
  ["BRANCH_GTE", GREATER | EQUAL],
  ["BRANCH_GT", GREATER],
  ["BRANCH_EQ", EQUAL],
  ["BRANCH_NEQ", LESS | GREATER | MISSING],
  ["BRANCH_MEMBER", MEMBER],
]);

/** In the order of TreeEnsemble's codes. */
export const AGGREGATES = ["AVERAGE", "SUM", "MIN", "MAX"] as const;
export type Aggregate = (typeof AGGREGATES)[number];

/** A link is a branch's position, or `~position` of a leaf. */
export interface TreeBranch {
  readonly mode: string;
  readonly feature: number;
  readonly threshold: number;
  readonly members?: ReadonlySet<number>;
  readonly missingIsTrue: boolean;
  readonly links: readonly [ifTrue: number, ifFalse: number];
}

export type Leaf = readonly { readonly target: number; readonly weight: number }[];

export interface Trees {
  readonly roots: readonly number[];
  readonly branches: readonly TreeBranch[];
  readonly leaves: readonly Leaf[];
}

/** Every walk must stay inside the arrays, and end. */
function check(op: OpContext, { roots, branches, leaves }: Trees, targets: number): void {
  for (const leaf of leaves) {
    for (const { target } of leaf) {
      if (target < 0 || target >= targets) op.fail(`a leaf scores target ${target}, but there are ${targets}`);
    }
  }
  if (branches.some(({ feature }) => feature < 0)) op.fail("nodes_featureids holds a negative index");
  const isDangling = (link: number) => link >= branches.length || ~link >= leaves.length;
  if (roots.some(isDangling) || branches.some(({ links }) => links.some(isDangling))) {
    op.fail("a tree refers to a node or leaf that does not exist");
  }
  const parents = new Int32Array(branches.length);
  for (const { links } of branches) for (const link of links) if (link >= 0) parents[link]++;
  const ordered = [...parents.keys()].filter((at) => parents[at] === 0);
  for (const at of ordered) {
    for (const link of branches[at].links) if (link >= 0 && --parents[link] === 0) ordered.push(link);
  }
  if (ordered.length < branches.length) op.fail("the branches of a tree form a cycle");
}

/** The outcomes that take the true branch. A NaN threshold is unequal to every number. */
function outcomesOf(op: OpContext, { mode, threshold, members, missingIsTrue }: TreeBranch): number {
  const outcomes = MODES.get(mode) ?? 0;
  if (outcomes === MEMBER && !members) op.fail("BRANCH_MEMBER needs membership_values");
  const isUnordered = Number.isNaN(threshold) && !members;
  const unordered = outcomes & MISSING ? outcomes | EQUAL : 0;
  return (isUnordered ? unordered : outcomes) | (missingIsTrue ? MISSING : 0);
}

export class Forest {
  /** One more than the greatest feature that a branch reads. */
  readonly features: number;
  /** After `score`: 1 for each target that some leaf scored. */
  readonly scored: Uint8Array;
  readonly roots: Int32Array;
  /** Four for each branch: its feature, the outcomes that take the true link, and its two links. */
  readonly branches: Int32Array;
  readonly thresholds: Float64Array;
  readonly members: readonly TreeBranch["members"][];
  /** Leaf `i` has the targets and weights from `starts[i]` up to `starts[i + 1]`. */
  readonly starts: Int32Array;
  readonly targets: Int32Array;
  readonly weights: Float64Array;

  constructor(
    op: OpContext,
    trees: Trees,
    width: number,
    readonly aggregate: Aggregate,
  ) {
    check(op, trees, width);
    const { roots, branches, leaves } = trees;
    this.features = branches.reduce((most, { feature }) => Math.max(most, feature + 1), 0);
    this.scored = new Uint8Array(width);
    this.roots = Int32Array.from(roots);
    this.branches = new Int32Array(4 * branches.length);
    this.thresholds = new Float64Array(branches.length);
    for (const [at, branch] of branches.entries()) {
      this.branches.set([branch.feature, outcomesOf(op, branch), branch.links[0], branch.links[1]], 4 * at);
      this.thresholds[at] = Number.isNaN(branch.threshold) ? 0 : branch.threshold;
    }
    this.members = branches.map(({ members }) => members);
    this.starts = new Int32Array(leaves.length + 1);
    for (const [at, { length }] of leaves.entries()) this.starts[at + 1] = this.starts[at] + length;
    this.targets = new Int32Array(this.starts[leaves.length]);
    this.weights = new Float64Array(this.targets.length);
    let next = 0;
    for (const leaf of leaves) {
      for (const { target, weight } of leaf) {
        this.targets[next] = target;
        this.weights[next++] = weight;
      }
    }
  }

  /** Aggregates the leaves that a sample reaches into `scores`, which start as zeros. */
  score(sample: Float64Array, scores: Float64Array): void {
    const { roots, starts, targets, weights, scored, aggregate } = this;
    const pick = aggregate === "MIN" ? Math.min : aggregate === "MAX" ? Math.max : undefined;
    scored.fill(0);
    for (let tree = 0; tree < roots.length; tree++) {
      const leaf = this.leafOf(sample, roots[tree]);
      for (let at = starts[leaf]; at < starts[leaf + 1]; at++) {
        const target = targets[at];
        scores[target] = pick && scored[target] ? pick(scores[target], weights[at]) : scores[target] + weights[at];
        scored[target] = 1;
      }
    }
    if (aggregate === "AVERAGE") for (let i = 0; i < scores.length; i++) scores[i] /= roots.length;
  }

  private leafOf(sample: Float64Array, root: number): number {
    const { branches, thresholds, members } = this;
    let at = root;
    while (at >= 0) {
      const x = sample[branches[4 * at]];
      const outcomes = branches[4 * at + 1];
      const threshold = thresholds[at];
      const outcome = x < threshold ? LESS : x > threshold ? GREATER : x === threshold ? EQUAL : MISSING;
      const isTrue = outcomes & outcome || (outcomes & MEMBER && members[at]?.has(x));
      at = branches[4 * at + (isTrue ? 2 : 3)];
    }
    return ~at;
  }
}
