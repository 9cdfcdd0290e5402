/**
 * `skip` and `only`. Their patterns name nodes of the user's model, but layers are nodes of the optimised one. A node that
 * takes another's place inherits its notes, so the patterns that a node matches are filed under its notes.
 */
import { calledFunction } from "../analysis/functions.ts";
import { InputError, quote } from "../errors.ts";
import type { Notes } from "../graph/declared.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf, graphsOf, isStructural, opName } from "../graph/op.ts";
import type { Patch } from "../graph/patch.ts";
import type { Pass } from "../rewrite/rule.ts";
import { didYouMean } from "../suggest.ts";
import type { Site } from "./form.ts";
import { mergedLayers, productsReplacedBy, supervisedPasses } from "./merged-layers.ts";

export interface LayerChoice {
  /** Leaves these nodes as they are: each a node's name, a glob of names, or an op type. */
  readonly skip?: readonly string[];
  /** Quantises only these nodes, named as for `skip`. */
  readonly only?: readonly string[];
}

interface Pattern {
  readonly option: keyof LayerChoice;
  readonly text: string;
  readonly glob: RegExp;
  /** If the text names a layer of the report, the names of the other nodes that are merged into that layer. */
  readonly absorbed?: ReadonlySet<string>;
}

/** Slashes in names are no boundaries, so `*` stands for any text at all, and `?` for any one character. */
function globOf(text: string): RegExp {
  const escaped = text.replace(/[\\^$.+()[\]{}|]/g, "\\$&");
  return new RegExp(`^${escaped.replace(/\*+/g, ".*").replaceAll("?", ".")}$`, "su");
}

const namesOf = ({ label, op }: Node) => [label, opName(op), op.type];

const matches = ({ glob, absorbed }: Pattern, node: Node) =>
  absorbed?.has(node.label) || namesOf(node).some((name) => glob.test(name));

const workOf = (graph: Model) =>
  graphsOf(graph)
    .flatMap(({ nodes }) => nodes)
    .filter(({ op }) => !isStructural(op));

export class Choice {
  private readonly patterns: readonly Pattern[];
  private readonly matched = new WeakMap<Notes, readonly Pattern[]>();
  /** The patterns that match no node of the user's model. They may name nodes that the optimiser makes. */
  private unmatched: readonly Pattern[];
  private readonly names = new Set<string>();

  /** The model is the caller's own copy, and is about to be optimised by `passes`. */
  constructor(
    private readonly model: Model,
    choice: LayerChoice,
  ) {
    const labels = new Set(workOf(model).map(({ label }) => label));
    let merged: ReturnType<typeof mergedLayers> | undefined;
    this.patterns = (["skip", "only"] as const).flatMap((option) =>
      (choice[option] ?? []).map((text) => {
        if (typeof text !== "string") throw new InputError(`the option ${option} of quantize must hold strings`);
        if (labels.has(text)) merged ??= mergedLayers(model);
        return { option, text, glob: globOf(text), absorbed: merged?.get(text) };
      }),
    );
    if (choice.only?.length === 0) throw new InputError("the option only of quantize names no node");
    this.unmatched = this.patterns;
    if (this.patterns.length === 0) return;
    model.functions = model.functions.map((local) => ({ ...local, body: local.body.clone() }));
    this.match([model, ...model.functions.map(({ body }) => body)].flatMap(workOf));
  }

  /** The optimiser's passes, changed so that each node can still be told to be chosen or not. */
  get passes(): Pass[] | undefined {
    return this.patterns.length > 0 ? supervisedPasses((patch, node) => this.allows(patch, node)) : undefined;
  }

  /** Call this once the model is optimised. Throws if a pattern has matched no node, before or now. */
  settle(): void {
    if (this.unmatched.length > 0) this.match(workOf(this.model));
    const [stray] = this.unmatched;
    if (!stray) return;
    const part = [...this.names].find((name) => stray.text !== "" && name.includes(stray.text));
    const help =
      didYouMean(stray.text, this.names) ||
      (part === undefined ? "; give a node's name, a glob or an op type" : `; did you mean "*${stray.text}*"?`);
    throw new InputError(`--${stray.option}: no node matches ${quote(stray.text)}${help}`);
  }

  readonly isChosen = ({ node }: Pick<Site, "node">): boolean => {
    // A node that took the place of none has only its own name to go by.
    const own = (node.notes && this.matched.get(node.notes)) ?? this.patterns.filter((one) => matches(one, node));
    const has = (patterns: readonly Pattern[], wanted: string) => patterns.some(({ option }) => option === wanted);
    return !has(own, "skip") && (has(own, "only") || !has(this.patterns, "only"));
  };

  private match(nodes: readonly Node[]): void {
    const found = new Set<Pattern>();
    // The nodes of a body come first, as marking a node marks those in its bodies.
    for (const node of nodes.toReversed()) {
      for (const name of namesOf(node)) this.names.add(name);
      const isMarked = node.notes !== undefined && this.matched.has(node.notes);
      const own = (isMarked ? this.unmatched : this.patterns).filter((pattern) => matches(pattern, node));
      for (const pattern of own) found.add(pattern);
      this.mark(node, own);
    }
    this.unmatched = this.unmatched.filter((pattern) => !found.has(pattern));
  }

  /** What matches a node matches the nodes in its bodies too. */
  private mark(owner: Node, patterns: readonly Pattern[]): void {
    for (const node of [owner, ...(patterns.length > 0 ? bodiesOf(owner.op).flatMap(workOf) : [])]) {
      const earlier = (node.notes && this.matched.get(node.notes)) ?? [];
      node.notes = { ...node.notes };
      this.matched.set(node.notes, [...earlier, ...patterns]);
    }
  }

  /** Refuses to merge a chosen layer with one that is not. It also marks the nodes of an inlined call as the call is. */
  private allows(patch: Patch, node: Node): boolean {
    const ofCall = calledFunction(this.model.functions, node.op) && node.notes && this.matched.get(node.notes);
    if (ofCall) for (const inner of patch.forecast().added) this.mark(inner, ofCall);
    return new Set(productsReplacedBy(patch).map((old) => this.isChosen({ node: old }))).size <= 1;
  }
}
