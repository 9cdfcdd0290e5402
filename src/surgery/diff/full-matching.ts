/** Goes on where `Matching` stops. A verdict must rest on pairs that are sure, but a diff reads better with the likely ones. */
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { isStructural, opName } from "../../graph/op.ts";
import {
  byConstants,
  byPosition,
  byTypeAlone,
  type GraphTree,
  grouped,
  type Mark,
  Matching,
  type MatchOptions,
  type NodeOutput,
} from "../../verify/match.ts";

type Source = NodeOutput | undefined;

export class FullMatching extends Matching {
  private readonly numbers = new Map<Node | Model | undefined, number>();

  constructor(
    before: GraphTree,
    after: GraphTree,
    private readonly options: MatchOptions,
  ) {
    super(before, after, options);
    for (const mark of [byConstants, byTypeAlone]) this.pairTwins(mark);
    this.pairReplacements();
  }

  get pairs(): ReadonlyMap<Node, Node> {
    return this.partners;
  }

  /** What each pair of outputs of two paired graphs gives, with the first one's name. */
  outputSources(a: Model, b: Model): [name: string, ours: NodeOutput, theirs: NodeOutput][] {
    const pairPorts = (a === this.before.model && this.options.pairPorts) || byPosition;
    return pairPorts(a.outputs, b.outputs).map(([ours, theirs]) => [
      ours.name,
      this.before.source(a, ours.outlet),
      this.after.source(b, theirs.outlet),
    ]);
  }

  private numberOf(item: Node | Model | undefined): number {
    if (!this.numbers.has(item)) this.numbers.set(item, this.numbers.size);
    return this.numbers.get(item) as number;
  }

  /** The same for two nodes that lie in paired graphs and read paired tensors, whatever constants they read besides. */
  private placeOf(node: Node, tree: GraphTree): string {
    const isFirst = tree === this.before;
    const graph = isFirst ? this.graphPairs.get(tree.graphOf(node)) : tree.graphOf(node);
    const sources = tree.sourcesOf(node).flatMap((source) => {
      if (!source || source.constant) return [];
      return `${this.numberOf(isFirst ? this.partnerOf(source.node) : source.node)}/${source.slot}`;
    });
    return `${this.numberOf(graph)} ${sources}`;
  }

  /** Pairs, in their order, the nodes of one op type and mark that stand at the same place. */
  private pairTwins(mark: Mark): void {
    const keyOf = (node: Node, tree: GraphTree) => `${opName(node.op)} ${this.placeOf(node, tree)} ${mark(node, tree)}`;
    const unpaired = this.after.nodes.filter((node) => !this.partnerOf(node));
    const twins = grouped(unpaired.reverse(), (node) => keyOf(node, this.after));
    for (const node of this.before.nodes) {
      if (this.partnerOf(node)) continue;
      const candidates = twins.get(keyOf(node, this.before)) ?? [];
      while (candidates.length > 0 && !this.partnerOf(node)) this.pair(node, candidates.pop() as Node);
      this.spread();
    }
  }

  /** Pairs two nodes of different op types if they read the same tensors, and their results are read at the same place. */
  private pairReplacements(): void {
    const { before, after } = this;
    const isFree = (source: NodeOutput) =>
      !source.constant && !isStructural(source.node.op) && !this.partnerOf(source.node);
    const pairIfReplaced = (a: Source, b: Source) => {
      if (!a || !b || a.slot !== b.slot || !isFree(a) || !isFree(b)) return;
      if (this.placeOf(a.node, before) !== this.placeOf(b.node, after)) return;
      this.partners.set(a.node, b.node).set(b.node, a.node);
    };
    for (const node of before.nodes) {
      const partner = this.partnerOf(node);
      if (!partner) continue;
      const theirs = after.sourcesOf(partner);
      for (const [slot, source] of before.sourcesOf(node).entries()) pairIfReplaced(source, theirs[slot]);
    }
    for (const [a, b] of this.graphPairs) {
      for (const [, ours, theirs] of this.outputSources(a, b)) pairIfReplaced(ours, theirs);
    }
  }
}
