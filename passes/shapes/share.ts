/**
 * Plans all the size computations of a graph anew, in evaluation order, each from what is there before it. One program
 * is seldom worth replacing alone, as its nodes are shared with others.
 */
import { foreignTo } from "../../src/analysis/refine.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { bodiesOf, isOp, isStructural } from "../../src/graph/op.ts";
import { ifDetermined } from "../../src/ops/context.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { otherTargets } from "./operands.ts";
import { atHand, INNER_SURCHARGE, Planner, type SizeComputation } from "./planner.ts";
import { contentsOf, keyOf, SizeIndex, vectorOf } from "./size-index.ts";

/** A node further down a program than this counts as an ordinary one, which limits the recursion. */
const MAX_DEPTH = 48;

/** The price of reading a tensor that nothing else needs: it stands for the nodes that would have to stay. */
const REVIVAL = 16;

const isMeasure = ({ op }: Node) => isOp(op, "Shape", "Size");

/** The nodes whose one result follows from sizes alone. */
function programNodes(order: readonly Node[]): Set<number> {
  const depths = new Map<number, number>();
  for (const node of order) {
    const { op, outputs } = node;
    if (isStructural(op) || bodiesOf(op).length > 0 || outputs.length > 1 || !contentsOf(outputs[0].fact)) continue;
    const depth = node.sources().reduce((most, source) => Math.max(most, depths.get(source.node) ?? 0), 0) + 1;
    if (depth <= MAX_DEPTH) depths.set(node.id, depth);
  }
  return new Set(depths.keys());
}

/** The nodes that the outputs reach by way of `sourcesOf`. */
function reached(patch: Rewriter, outputs: OutletId[], sourcesOf: (node: Node) => readonly OutletId[]): Set<Node> {
  const nodes = new Set(outputs.map(({ node }) => patch.node(node)));
  for (const node of nodes) for (const source of sourcesOf(node)) nodes.add(patch.node(source.node));
  return nodes;
}

/** The nodes that the graph would have with the patch as it stands. */
function priceOfGraph(patch: Rewriter): number {
  const current = (outlet: OutletId) => patch.replacements.get(outlet) ?? outlet;
  const sourcesOf = (node: Node) => (node.id < patch.model.nextId ? node.sources().map(current) : node.sources());
  const outputs = patch.model.outputs.map(({ outlet }) => current(outlet));
  let price = 0;
  for (const node of reached(patch, outputs, sourcesOf)) {
    if (!isStructural(node.op) && !isOp(node.op, "Constant")) price++;
    if (isMeasure(node) && !isStructural(patch.node(sourcesOf(node)[0].node).op)) price += INNER_SURCHARGE;
  }
  return price;
}

class Replanning {
  private readonly sizeIndex = new SizeIndex();
  private readonly planner: Planner;
  private readonly needed: Set<Node>;

  constructor(
    private readonly patch: Rewriter,
    private readonly programs: ReadonlySet<number>,
  ) {
    this.planner = new Planner(patch, [this.sizeIndex]);
    const outputs = patch.model.outputs.map(({ outlet }) => outlet);
    this.needed = reached(patch, outputs, (node) => (programs.has(node.id) ? [] : node.sources()));
  }

  run(order: readonly Node[]): void {
    const { model } = this.patch;
    const sources = [...model.inputs.map(({ outlet }) => model.node(outlet.node)), ...order];
    for (const node of new Set(sources)) if (isStructural(node.op)) this.offer(node);
    for (const node of order) {
      if (this.programs.has(node.id) || isStructural(node.op)) continue;
      const skipped = this.retarget(node) ? [node.input(1)] : [];
      for (const source of node.sources()) if (!skipped.includes(source)) this.settle(source);
      if (this.needed.has(node) || this.decidesSize(node)) this.offer(node);
    }
    for (const { outlet } of model.outputs) this.settle(outlet);
  }

  /** Whether a size of the node's result can be read from no other tensor, as after NonZero. */
  private decidesSize(node: Node): boolean {
    const isNew = foreignTo(() => node.sources().map((source) => this.patch.fact(source)));
    return node.outputs.some(({ fact }) => fact.shape?.some(isNew));
  }

  private current(outlet: OutletId): OutletId {
    return this.patch.replacements.get(outlet) ?? outlet;
  }

  /** A Shape of a tensor that had none could keep a runtime from fusing the nodes on either side of it. */
  private offer(node: Node): void {
    for (const { id, fact, successors } of node.outputs) {
      const isOpen = successors.some((inlet) => isOp(this.patch.node(inlet.node).op, "Shape", "Size", "Reshape"));
      if (!isStructural(node.op) && !isOpen && !contentsOf(fact)) continue;
      if (this.sizeIndex.add(this.current(id), fact)) this.planner.reconsider();
    }
  }

  private settle(outlet: OutletId): void {
    if (!this.programs.has(outlet.node) || this.patch.replacements.has(outlet)) return;
    this.patch.shunt(outlet, this.planner.stage(this.planFor(outlet)));
  }

  /** Restages a Reshape or an Expand if another target is cheaper than its own. */
  private retarget(node: Node): boolean {
    const { patch, planner } = this;
    const [x, own] = node.inputs;
    const targets = x && own && x !== own && this.programs.has(own.node) ? otherTargets(node, patch) : [];
    const best = planner.cheapest(targets, ({ entries }) => ifDetermined(() => planner.plan(vectorOf(entries))));
    if (!x || !own || !best || planner.cost(best.plan) > planner.cost(this.planFor(own))) return false;
    this.settle(x);
    const { allowzero } = best.option;
    patch.replace(node, patch.op(node.op.type, [this.current(x), planner.stage(best.plan)], { allowzero }));
    return true;
  }

  /** The cheaper of a new program, and the node's own op on the best plans for its inputs. */
  private planFor(outlet: OutletId, plans = new Map<OutletId, SizeComputation>()): SizeComputation {
    const { patch, planner } = this;
    const node = patch.node(outlet.node);
    const contents = this.programs.has(node.id) && !patch.replacements.has(outlet) && contentsOf(patch.fact(outlet));
    if (!contents) {
      const isAlive = this.needed.has(node) || isStructural(node.op) || this.programs.has(node.id);
      return { ...atHand(this.current(outlet)), price: isAlive || patch.constantAt(outlet) ? 0 : REVIVAL };
    }
    const ready = plans.get(outlet) ?? planner.free(contents);
    if (ready) return ready;
    const inputs = node.sources().map((source) => this.planFor(source, plans));
    const kept: SizeComputation = {
      key: `${keyOf(contents)} by ${outlet}`,
      price: isMeasure(node) && !isStructural(patch.node(node.input().node).op) ? 1 + INNER_SURCHARGE : 1,
      inputs,
      build: (outlets) =>
        patch.copy(
          node,
          node.inputs.map((input) => input && outlets.shift()),
        )[0],
    };
    const fresh = ifDetermined(() => planner.plan(contents));
    const plan = fresh && planner.cost(fresh) <= planner.cost(kept) ? fresh : kept;
    plans.set(outlet, plan);
    return plan;
  }
}

const turn = () => ({ isTaken: false });

export const shareSizes = rule({
  name: "share-sizes",
  equation: "all that is computed from sizes = a shorter program, shared by all its readers",
  exact: true,
  on: "any",
  rewrite(_, patch) {
    const once = patch.shared(turn);
    if (once.isTaken) return;
    once.isTaken = true;
    const order = patch.model.order("all");
    const programs = programNodes(order);
    if (programs.size === 0) return;
    const before = priceOfGraph(patch);
    new Replanning(patch, programs).run(order);
    return priceOfGraph(patch) < before ? patch : undefined;
  },
});
