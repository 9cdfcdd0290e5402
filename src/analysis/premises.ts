/**
 * What an analysis takes for granted. Facts are simpler under two kinds of assumption: that axes of the inputs with one
 * name have one size, and that a size is ordinary, such as small enough to be exact in a float. Neither always holds,
 * so only a report may trust them blindly. A session checks them on each run, and a rewrite has to prove them.
 */
import * as D from "../dims/index.ts";
import { type Condition, conditionKey, Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { ifDetermined } from "../ops/context.ts";
import { inputFacts, separateAxes } from "./inputs.ts";
import { Proofs } from "./proofs.ts";

export interface Premises {
  /** Whether the output of an opaque op has the sizes and axis names that the file stores for it. */
  readonly trustsStoredShapes: boolean;
  inputFacts(model: Model): Fact[];
  /** Whether analysis may take `left ≤ right` to hold. */
  grants(left: D.Dim, right: D.Dim): boolean;
  /** Is shown each node of the top-level graph, once it has been inferred. */
  learn?(node: Node): void;
}

/** For reports, which describe the model as its author meant it. */
export const TRUSTED: Premises = { trustsStoredShapes: true, inputFacts, grants: () => true };

/** For a session, which checks `assumed` before each run, and takes a more general path where one does not hold. */
export class CheckedPremises implements Premises {
  readonly trustsStoredShapes = false;
  readonly inputFacts = inputFacts;
  private readonly conditions: Map<string, Condition>;
  private readonly proofs = new Proofs();
  /** Whether a rewrite has assumed something of the inputs' values, and has added a node that fails where that is false. */
  isSpeculative = false;

  /** The general path passes `mayAssume = false`. */
  constructor(
    readonly mayAssume = true,
    earlier: Iterable<[string, Condition]> = [],
  ) {
    this.conditions = new Map(earlier);
  }

  get assumed(): Condition[] {
    return [...this.conditions.values()];
  }

  /** Premises that start with the same assumptions, and gain others by themselves. */
  copy(): CheckedPremises {
    const copy = new CheckedPremises(this.mayAssume, this.conditions);
    copy.isSpeculative = this.isSpeculative;
    return copy;
  }

  grants(left: D.Dim, right: D.Dim): boolean {
    // A size that depends on data is known only when the run is under way, which is too late to change its path.
    const isCheckable = [left, right].flatMap(D.symbolsOf).every(({ kind }) => kind === "input");
    if (!this.mayAssume || !isCheckable) return this.proofs.isAtMost(left, right);
    const condition: Condition = { relation: "atMost", left, right };
    this.conditions.set(conditionKey(condition), condition);
    return true;
  }
}

/** For rewrites, whose result is saved and so can check nothing. Only what the model's own nodes force is granted. */
export class ProvedPremises implements Premises {
  readonly trustsStoredShapes = false;
  private readonly proofs = new Proofs();
  /** The nodes that the outputs need. Any other may never run, so it forces nothing. */
  private needed: ReadonlySet<Node> = new Set();
  /** For the symbol of each input's axis, the name that the file gives the axis. */
  private fileNames: ReadonlyMap<string, string> = new Map();
  /** By the key of an axis's symbol: what a node forces it to equal, in terms of other axes with the same name. */
  private readonly ties = new Map<string, D.Dim>();
  private hasNewTies = false;
  private readonly refused = new Map<string, Condition>();

  /** Whether the last analysis learnt something that it would have needed earlier. */
  get isWorthRepeating(): boolean {
    return this.hasNewTies || [...this.refused.values()].some(({ left, right }) => this.proofs.isAtMost(left, right));
  }

  inputFacts(model: Model): Fact[] {
    const { facts, fileNames } = separateAxes(model);
    this.needed = new Set(model.order());
    this.fileNames = fileNames;
    this.hasNewTies = false;
    this.refused.clear();
    return this.ties.size === 0 ? facts : facts.map((fact) => this.withTies(fact));
  }

  grants(left: D.Dim, right: D.Dim): boolean {
    const isProved = this.proofs.isAtMost(left, right);
    const condition: Condition = { relation: "atMost", left, right };
    if (!isProved) this.refused.set(conditionKey(condition), condition);
    return isProved;
  }

  learn(node: Node): void {
    if (!this.needed.has(node)) return;
    for (const { fact } of node.outputs) this.proofs.learnTensor(fact);
    for (const requirement of node.requirements) {
      this.proofs.learn(requirement);
      if (requirement.relation !== "equal" || !ifDetermined(() => this.tie(requirement))) continue;
      this.hasNewTies = true;
      // Otherwise the symbols of a cache's many inputs would pile up in the sizes of later layers.
      for (const outlet of node.outputs) outlet.fact = this.withTies(outlet.fact);
    }
  }

  private withTies(fact: Fact): Fact {
    return Fact.mapDims(fact, (dim) => ifDetermined(() => this.untied(dim)) ?? dim);
  }

  /** A dim without the symbols that have been tied to others. */
  private untied(dim: D.Dim): D.Dim {
    return D.substitute(dim, ({ key }) => {
      const other = this.ties.get(key);
      if (other === undefined) return undefined;
      const last = this.untied(other);
      this.ties.set(key, last);
      return last;
    });
  }

  /** Ties a lone symbol to what it must equal, if that has only other axes of the same name. Returns whether it did. */
  private tie({ left, right }: Condition): boolean {
    const nameOf = ({ kind, name }: D.DimSymbol) => (kind === "input" ? this.fileNames.get(name) : undefined);
    const sides = [this.untied(left), this.untied(right)];
    for (const [index, side] of sides.entries()) {
      const symbol = D.asSymbol(side);
      const name = symbol && nameOf(symbol);
      const others = D.symbolsOf(sides[1 - index]);
      // The symbol that has the file's own name stays.
      if (!symbol || name === undefined || name === symbol.name || others.length === 0) continue;
      if (!others.every((other) => other.key !== symbol.key && nameOf(other) === name)) continue;
      this.ties.set(symbol.key, sides[1 - index]);
      return true;
    }
    return false;
  }
}
