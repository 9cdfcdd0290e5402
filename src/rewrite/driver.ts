/** Applies rules from a worklist until none fires, so the cost is linear in the graph plus the patches. */

import { inlinedSize } from "../analysis/functions.ts";
import type { Analysis } from "../analysis/index.ts";
import { refine } from "../analysis/refine.ts";
import { Sensitivities } from "../analysis/sensitivity.ts";
import { InputError, InvalidModelError, quote, UnsupportedError } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import { NameBook } from "../graph/naming.ts";
import { Node } from "../graph/node.ts";
import { bodiesOf, isStructural, opName, storedValue } from "../graph/op.ts";
import { pruneCaptures } from "../graph/order.ts";
import { Patch, type PatchEffect } from "../graph/patch.ts";
import { isUndetermined } from "../ops/context.ts";
import { isDefined } from "../ops/traits.ts";
import { progress } from "../progress.ts";
import { keepsSensitiveValues } from "./contract.ts";
import { Rewriter, type Sweep } from "./rewriter.ts";
import type { Pass, Rule } from "./rule.ts";
import { Vocabulary } from "./vocabulary.ts";

/** A patch that was applied. */
export interface PatchRecord {
  /** From 1, in the order of application. */
  readonly number: number;
  readonly rule: string;
  /** The node that the rule started from, and its op. */
  readonly node: string;
  readonly op: string;
  /** The op types that the patch added and removed, without constants. */
  readonly added: readonly string[];
  readonly removed: readonly string[];
}

/** A patch that was not applied, as it contradicts a fact or has an invalid node. */
export interface Refusal {
  readonly rule: string;
  readonly node: string;
  readonly reason: string;
}

/** Is told of each patch once it has been applied. */
export type PatchListener = (rule: string, effect: PatchEffect) => void;

/** More patches than this for each node mean that rules undo each other. */
const PATCHES_PER_NODE = 100;

const work = (nodes: readonly Node[]) => nodes.filter(({ op }) => !isStructural(op)).map(({ op }) => opName(op));

/** Rewrites one analysed model in place. */
export class Driver {
  readonly patches: PatchRecord[] = [];
  readonly refusals = new Map<string, Refusal>();
  private readonly budget: number;
  private readonly vocabulary: Vocabulary;
  private readonly runState = new Map<unknown, unknown>();
  private activity = "";
  private names?: NameBook;
  private rewriter?: Rewriter;

  constructor(
    private readonly model: Model,
    private readonly analysis: Analysis,
    /** Stops after this many patches, which lets a search find the first wrong one. */
    private readonly limit = Number.POSITIVE_INFINITY,
    private readonly onPatch?: PatchListener,
  ) {
    this.budget = PATCHES_PER_NODE * (inlinedSize(model, model.functions) + 200);
    this.vocabulary = new Vocabulary(model);
  }

  /** Runs the passes in turn until none of them changes anything, and checks the edges after each one that does. */
  toFixedPoint(passes: readonly Pass[], { entersBodies = true } = {}): void {
    for (const rule of passes.flatMap(({ rules }) => rules)) checkHeading(rule, this.vocabulary);
    const indexes = passes.map(rulesByType);
    let order = this.model.order("all");
    for (let turn = 0, idle = 0; idle < passes.length; turn++) {
      const before = this.patches.length;
      this.activity = `optimising: round ${Math.floor(turn / passes.length) + 1}, ${passes[turn % passes.length].name}`;
      this.sweep(this.model, order, indexes[turn % passes.length], entersBodies);
      idle = this.patches.length === before ? idle + 1 : 0;
      if (idle > 0) continue;
      this.model.checkEdges();
      order = this.model.order("all");
    }
  }

  private sweep(
    model: Model,
    order: readonly Node[],
    rulesFor: RuleIndex,
    entersBodies: boolean,
    owner?: Sweep["owner"],
  ): void {
    const { analysis, vocabulary, runState } = this;
    const sweep: Sweep = { model, root: this.model, owner, analysis, vocabulary, state: new Map(), runState };
    // What reads the results of a body is not known here.
    const sensitivities = new Sensitivities(model, this.analysis, model === this.model ? "smooth" : "discontinuous");
    const queue = new Worklist(order, model.nextId);
    const stale = new Set<Node>();
    const revisit = (node: Node) => {
      stale.add(node);
      queue.add(node);
    };
    for (let node = queue.next(); node; node = queue.next()) {
      progress(this.activity);
      if (!model.has(node)) continue;
      if (stale.size > 0 && stale.delete(node) && this.analysis.update(node, (outlet) => model.fact(outlet), model)) {
        for (const { successors } of node.outputs) for (const inlet of successors) revisit(model.node(inlet.node));
      }
      const rules = rulesFor(node);
      const effect = rules.length > 0 && this.rewrite(node, rules, sweep, sensitivities);
      if (effect) {
        sensitivities.forget(effect.sources);
        for (const touched of effect.sources) queue.add(touched);
        for (const reader of effect.rewired) queue.add(reader);
        for (const reader of effect.informed) stale.add(reader);
      } else if (entersBodies && bodiesOf(node.op).length > 0 && this.sweepBodies(sweep, node, rulesFor)) {
        revisit(node);
      }
    }
  }

  /** Whether any body changed. */
  private sweepBodies(sweep: Sweep, node: Node, rulesFor: RuleIndex): boolean {
    // Two captured values may have become one, which the bodies see only once they share a slot.
    pruneCaptures(sweep.model, node);
    const before = this.patches.length;
    for (const body of node.unsupported ? [] : bodiesOf(node.op)) {
      try {
        if (body.contradiction === undefined) this.sweep(body, body.order("all"), rulesFor, true, { node, sweep });
      } catch (error) {
        if (!(error instanceof InvalidModelError)) throw error;
        body.contradiction = error.message;
      }
    }
    return this.patches.length > before;
  }

  private rewrite(
    node: Node,
    rules: readonly Rule[],
    sweep: Sweep,
    sensitivities: Sensitivities,
  ): PatchEffect | undefined {
    for (let index = 0; index < rules.length && this.patches.length < this.limit; index++) {
      const rule = rules[index];
      const patch = attempt(rule, node, this.blankPatch(sweep, node));
      if (patch instanceof InvalidModelError) {
        this.refuse(rule, node, `it would build an invalid node: ${patch.message}`);
        continue;
      }
      if (!patch || patch.isEmpty || rebuildsAsItIs(patch, node)) continue;
      if (!keepsSensitiveValues(rule, patch, sensitivities)) continue;
      const reason = contradiction(patch);
      if (reason) {
        this.refuse(rule, node, reason);
        continue;
      }
      const label = node.label;
      carryFacts(patch);
      this.names ??= new NameBook(this.model);
      const effect = patch.apply(this.names);
      const [added, removed] = [work(effect.added), work(effect.removed)];
      const number = this.patches.length + 1;
      this.patches.push({ number, rule: rule.name, node: label, op: opName(node.op), added, removed });
      this.onPatch?.(rule.name, effect);
      if (number > this.budget) {
        const names = new Set(this.patches.slice(-200).map((record) => record.rule));
        throw new InputError(`these rules keep undoing each other: ${[...names].sort().join(", ")}`);
      }
      return effect;
    }
    return undefined;
  }

  private refuse(rule: Rule, { label }: Node, reason: string): void {
    this.refusals.set(`${rule.name} ${label}`, { rule: rule.name, node: label, reason });
  }

  /** Most rules decline before they stage anything, and the next can have the same patch. */
  private blankPatch(sweep: Sweep, start: Node): Rewriter {
    if (this.rewriter?.sweep === sweep && this.rewriter.isBlank) this.rewriter.start = start;
    else this.rewriter = new Rewriter(sweep, start);
    return this.rewriter;
  }
}

/** A queue that holds no node twice. */
class Worklist {
  private readonly nodes: Node[];
  private readonly isWaiting: boolean[];
  private taken = 0;

  /** `all` are the nodes of a graph, and `ids` is above their ids. */
  constructor(all: readonly Node[], ids: number) {
    this.nodes = all.slice();
    this.isWaiting = new Array<boolean>(ids).fill(true);
  }

  add(node: Node): void {
    if (!this.isWaiting[node.id]) this.nodes.push(node);
    this.isWaiting[node.id] = true;
  }

  next(): Node | undefined {
    const node = this.taken < this.nodes.length ? this.nodes[this.taken++] : undefined;
    if (node) this.isWaiting[node.id] = false;
    return node;
  }
}

type RuleIndex = (node: Node) => readonly Rule[];

function rulesByType({ rules }: Pass): RuleIndex {
  const index = new Map<string, Rule[]>();
  return ({ op }) => {
    const type = opName(op);
    let found = index.get(type);
    if (!found) {
      found = rules.filter(({ on }) => on === "any" || on.includes(type));
      index.set(type, found);
    }
    return found;
  };
}

/** Adds the rule's name to an error that is its author's to mend. */
function blamed(rule: Rule, error: unknown, node?: Node): unknown {
  if (!(error instanceof InputError)) return error;
  return new InputError(`rule ${quote(rule.name)}${node ? `, at ${node}` : ""}: ${error.message}`, { cause: error });
}

function checkHeading(rule: Rule, vocabulary: Vocabulary): void {
  try {
    if (rule.on === "any") return;
    if (!Array.isArray(rule.on)) throw new InputError('`on` must be a list of op types, or "any"');
    for (const type of rule.on) vocabulary.check(type);
  } catch (error) {
    throw blamed(rule, error);
  }
}

/**
 * Whether a node is of a defined op, but has an attribute or a type that tgc does not support, so that its meaning is not
 * sure. A node with a body does not count, as it may be unsupported only for what the body holds.
 */
const hasUnsupportedSettings = ({ op, unsupported }: Node): boolean =>
  unsupported !== undefined && isDefined(op) && bodiesOf(op).length === 0;

/** The rule's patch, nothing if it declines, or the error of a node that it staged and that contradicts its inputs. */
function attempt(rule: Rule, node: Node, rewriter: Rewriter): Patch | InvalidModelError | undefined {
  if (rule.on !== "any" && hasUnsupportedSettings(node)) return undefined;
  try {
    const patch = rule.rewrite(node, rewriter);
    if (!patch || patch instanceof Patch) return patch;
    throw new InputError("it must return a patch, as `patch.replace(node, value)` does, or nothing");
  } catch (error) {
    if (isUndetermined(error) || error instanceof UnsupportedError) return undefined;
    if (error instanceof InvalidModelError) return error;
    throw blamed(rule, error, node);
  }
}

/** Constants with more elements are not read only to be compared. */
const MAX_COMPARED = 1024;

/** Whether all that a patch does is to put an equal node in a node's place, which a rule could go on doing for ever. */
function rebuildsAsItIs(patch: Patch, node: Node): boolean {
  const to = node.outputs.length === 1 && patch.replacements.size === 1 && patch.replacements.get(node.output());
  if (!to || to.node < patch.model.nextId) return false;
  const twin = patch.node(to.node);
  if (twin.op.type !== node.op.type || isStructural(node.op)) return false;
  const smallWeight = (outlet: OutletId | undefined) => {
    const op = outlet && patch.node(outlet.node).op;
    const weight = op && isStructural(op, "Initializer") ? storedValue(op)?.weight : undefined;
    return weight && weight.size <= MAX_COMPARED ? weight : undefined;
  };
  const inputs = twin.inputs.map((source, slot) => {
    const before = source !== node.inputs[slot] && smallWeight(node.inputs[slot]);
    return before && smallWeight(source)?.equals(before) ? node.inputs[slot] : source;
  });
  const names = twin.outputs.map(({ name }) => name);
  return patch.model.computeSame(node, Object.assign(new Node(twin.id, twin.name, twin.op, names), { inputs }));
}

function contradiction(patch: Patch): string | undefined {
  for (const [from, to] of patch.replacements) {
    const [old, current] = [patch.fact(from), patch.fact(to)];
    if (Fact.conflicts(old, current)) return `it would replace ${Fact.format(old)} by ${Fact.format(current)}`;
  }
  return undefined;
}

/** What was known of a value stays known, though the nodes that now compute it may not show it. */
function carryFacts(patch: Patch): void {
  for (const [from, to] of patch.replacements) {
    if (to.node >= patch.model.nextId) patch.outlet(to).fact = refine(patch.fact(from), patch.fact(to), () => true);
  }
}
