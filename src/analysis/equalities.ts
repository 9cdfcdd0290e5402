/** Simplifies a graph's facts by what its nodes require. The requirements stay as they were, to guard each run. */
import * as D from "../dims/index.ts";
import { conditionKey, Fact, type Requirement } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf, isStructural } from "../graph/op.ts";
import { ifDetermined } from "../ops/context.ts";
import { settle } from "./contents.ts";
import { foreignTo } from "./refine.ts";

/** A round follows only one that brought a new requirement. Stopping early loses detail, never truth. */
const MAX_ROUNDS = 4;

const freshIn = (...dims: D.Dim[]) => dims.flatMap(D.symbolsOf).filter(({ kind }) => kind !== "input");

const complaint = (size: string, needed: string) => `a size comes to ${size}, but other nodes need ${needed}`;

class Solver {
  private readonly assumptions = new D.Assumptions();
  private readonly learnt = new Set<string>();
  /** A node that checks a size from data must still see it, or a rewrite would drop the node as doing nothing. */
  private readonly checked = new Set<OutletId>();
  /** A graph with an opaque node never runs in tgc, so nothing need be kept for a run to check. */
  private readonly canRun: boolean;

  constructor(
    private readonly model: Model,
    /** A node that no output needs may never run, so it forces nothing. */
    private readonly needed: readonly Node[],
    private readonly update: (node: Node) => boolean,
  ) {
    this.canRun = needed.every(({ unsupported }) => unsupported === undefined);
  }

  /** Whether there is anything new to simplify by. */
  learn(): boolean {
    const news: Requirement[] = [];
    let measured: Set<string | undefined> | undefined;
    for (const node of this.needed) {
      for (const requirement of node.requirements) {
        if (requirement.relation === "broadcasts") continue;
        const fresh = freshIn(requirement.left, requirement.right);
        if (fresh.length > 0) {
          measured ??= this.measuredSymbols();
          if (!fresh.every(({ key }) => measured?.has(key))) continue;
          if (this.canRun) for (const source of node.sources()) this.checked.add(source);
        }
        if (!this.learnt.has(conditionKey(requirement))) news.push(requirement);
        this.learnt.add(conditionKey(requirement));
      }
    }
    // Bounds go first, as they tell which factors of an equation may be cancelled.
    for (const kind of ["atMost", "equal"] as const) {
      for (const { relation, left, right } of news) {
        if (relation === kind) ifDetermined(() => this.assumptions[kind](left, right));
      }
    }
    return news.length > 0 && !this.assumptions.isEmpty;
  }

  /** Whether any node was inferred again. */
  apply(order: readonly Node[]): boolean {
    const earlier = new Map<OutletId, Fact>();
    let inferred = false;
    for (const node of order) {
      if (isStructural(node.op)) continue;
      const facts = node.outputs.map(({ fact }) => fact);
      if (earlier.size > 0 && node.sources().some((source) => earlier.has(source)) && mayImprove(node)) {
        const { requirements } = node;
        this.update(node);
        node.requirements = [
          ...new Map([...requirements, ...node.requirements].map((r) => [conditionKey(r), r])).values(),
        ];
        inferred = true;
      }
      this.simplify(node, (source) => earlier.get(source) ?? this.model.fact(source));
      for (const { id, fact } of node.outputs) if (fact !== facts[id.slot]) earlier.set(id, facts[id.slot]);
    }
    return inferred;
  }

  /** The keys of the symbols that a run can read off some tensor's shape. */
  private measuredSymbols(): Set<string | undefined> {
    const dims = this.needed.flatMap(({ outputs }) => outputs).flatMap(({ fact }) => fact.shape ?? []);
    return new Set(dims.map((dim) => D.asSymbol(dim)?.key));
  }

  private simplify(node: Node, earlier: (source: OutletId) => Fact): void {
    const simpler = (dim: D.Dim) => ifDetermined(() => this.assumptions.simplify(dim)) ?? dim;
    const isStable = (dim: D.Dim) => typeof dim === "number" || D.equals(dim, simpler(dim));
    for (const outlet of node.outputs) {
      const { shape, values } = outlet.fact;
      if (!shape || (shape.every(isStable) && (values ?? []).every(isStable))) continue;
      const isOwn = foreignTo(() => node.sources().map(earlier));
      const fact = Fact.mapDims(outlet.fact, (left) => {
        const right = simpler(left);
        if (!this.canRun || D.equals(left, right) || freshIn(left).length === 0) return right;
        // A run learns a size where it arises, and checks it before each node that takes it for another.
        if (isOwn(left) || this.checked.has(outlet.id)) return left;
        node.requirements = [...node.requirements, { relation: "equal", left, right, complaint }];
        return right;
      });
      outlet.fact = settle(fact);
    }
  }
}

const mayImprove = ({ op, outputs }: Node) =>
  bodiesOf(op).length > 0 || outputs.some(({ fact }) => !Fact.isComplete(fact) || Fact.symbolsOf(fact).some(isFresh));

const isFresh = ({ kind }: D.DimSymbol) => kind !== "input";

/** `order` has all the nodes, and `update` infers one again. */
export function solveEqualities(model: Model, order: readonly Node[], update: (node: Node) => boolean): void {
  if (!order.some(({ requirements }) => requirements.some(({ relation }) => relation !== "broadcasts"))) return;
  const solver = new Solver(model, model.order(), update);
  for (let round = 0; round < MAX_ROUNDS; round++) if (!solver.learn() || !solver.apply(order)) return;
}
