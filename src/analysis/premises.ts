/**
 * What an analysis takes for granted. Facts are simpler under two kinds of assumption: that axes of the inputs with one
 * name have one size, and that a size is ordinary, such as small enough to be exact in a float. Neither always holds,
 * so only a report may trust them blindly. A session checks them on each run, and a rewrite has to prove them.
 */
import * as D from "../dims/index.ts";
import { type Condition, conditionKey, type Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { inputFacts, separateAxes } from "./inputs.ts";
import { Proofs } from "./proofs.ts";

export interface Premises {
  /** Whether an axis of an opaque op's output has the size of the input's axis whose name the file gives it. */
  readonly trustsNames: boolean;
  inputFacts(model: Model): Fact[];
  /** Whether analysis may take `left ≤ right` to hold. */
  grants(left: D.Dim, right: D.Dim): boolean;
  /** Is shown each node of the top-level graph, once it has been inferred. */
  learn?(node: Node): void;
}

/** For reports, which describe the model as its author meant it. */
export const TRUSTED: Premises = { trustsNames: true, inputFacts, grants: () => true };

/** For a session, which checks `assumed` before each run, and takes a more general path where one does not hold. */
export class CheckedPremises implements Premises {
  readonly trustsNames = false;
  readonly inputFacts = inputFacts;
  private readonly conditions: Map<string, Condition>;
  private readonly proofs = new Proofs();

  /** The general path passes `mayAssume = false`. */
  constructor(
    private readonly mayAssume = true,
    earlier: Iterable<[string, Condition]> = [],
  ) {
    this.conditions = new Map(earlier);
  }

  get assumed(): Condition[] {
    return [...this.conditions.values()];
  }

  /** Premises that start with the same assumptions, and gain others by themselves. */
  copy(): CheckedPremises {
    return new CheckedPremises(this.mayAssume, this.conditions);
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
  readonly trustsNames = false;
  private readonly proofs = new Proofs();
  /** The nodes that the outputs need. Any other may never run, so it forces nothing. */
  private needed: ReadonlySet<Node> = new Set();
  /** For the symbol of each input's axis, the name that the file gives the axis. */
  private fileNames: ReadonlyMap<string, string> = new Map();
  /** For the symbol of an axis, that of another with the same name, which a node forces to be equal. */
  private readonly ties = new Map<string, string>();
  private hasNewTies = false;
  private readonly refused = new Map<string, Condition>();

  /** Whether the last analysis learnt something that it would have needed earlier. */
  get isWorthRepeating(): boolean {
    return this.hasNewTies || [...this.refused.values()].some(({ left, right }) => this.proofs.isAtMost(left, right));
  }

  inputFacts(model: Model): Fact[] {
    const { facts, fileNames } = separateAxes(model, (symbol) => this.tiedTo(symbol));
    this.needed = new Set(model.order());
    this.fileNames = fileNames;
    this.hasNewTies = false;
    this.refused.clear();
    return facts;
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
      if (requirement.relation === "equal") this.tie(requirement);
    }
  }

  private tiedTo(symbol: string): string {
    let last = symbol;
    for (let next = this.ties.get(last); next !== undefined; next = this.ties.get(last)) last = next;
    if (last !== symbol) this.ties.set(symbol, last);
    return last;
  }

  private tie({ left, right }: Condition): void {
    const [a, b] = [left, right].map((dim) => D.asSymbol(dim)).map((symbol) => symbol && this.tiedTo(symbol.name));
    const name = a === undefined ? undefined : this.fileNames.get(a);
    if (a === undefined || b === undefined || a === b || name === undefined || name !== this.fileNames.get(b)) return;
    // The symbol that has the file's own name stays.
    if (b === name) this.ties.set(a, b);
    else this.ties.set(b, a);
    this.hasNewTies = true;
  }
}
