/** The nodes in which two graphs differ, bodies included, and which weight stands for which. It reads no large weight. */
import { fingerprint } from "../../../passes/clean/fingerprint.ts";
import { quote } from "../../errors.ts";
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { isStructural, type Op, opName, storedValue } from "../../graph/op.ts";
import { signatureOf } from "../../ops/registry.ts";
import { range } from "../../tensor/shape.ts";
import type { Weight } from "../../tensor/weight.ts";
import { changedAttributes } from "../../verify/differences.ts";
import {
  byConstants,
  byName,
  byTensorName,
  GraphTree,
  grouped,
  type NodeOutput,
  type PortPairing,
} from "../../verify/match.ts";
import { attributeChange, describeWeight } from "./describe.ts";
import { FullMatching } from "./full-matching.ts";
import { type Change, changeOf, type NodeChange, type Rename } from "./result.ts";

export interface StoredWeight {
  readonly node: Node;
  readonly weight: Weight;
}

export interface WeightPair {
  readonly before?: StoredWeight;
  readonly after?: StoredWeight;
  readonly within: readonly string[];
}

export const fullOpName = (op: Pick<Op, "domain" | "type" | "overload">): string =>
  opName({ domain: op.domain, type: op.type }) + (op.overload ? `:${op.overload}` : "");

export const tensorName = (node: Node, slot = 0): string => node.outputs[slot]?.name ?? node.label;

function describeSource(source: NodeOutput | undefined): string | undefined {
  if (!source) return undefined;
  const { node, slot, constant } = source;
  const name = quote(tensorName(node, slot));
  if (constant) return `the weight ${name} (${describeWeight(constant)})`;
  return isStructural(node.op) ? `the input ${name}` : `${name} of ${node}`;
}

function bodyName(owner: Node, body: Model): string {
  const holds = (value: unknown) => [value].flat().includes(body);
  return [...owner.op.attributes].find(([, { value }]) => holds(value))?.[0] ?? "body";
}

/** Where an op takes any number of outputs, those that are left out at the end count: a Split makes a part for each. */
function producedSlots({ op, outputs }: Node): string {
  const slots = `[${outputs.flatMap(({ name, id }) => (name === undefined ? [] : id.slot)).join(", ")}]`;
  const isCounted = outputs.at(-1)?.name === undefined && signatureOf(op)?.outputs.at(-1)?.variadic;
  return isCounted ? `${slots} of ${outputs.length}` : slots;
}

const bodyNames = ({ op }: Node) =>
  [...op.attributes]
    .flatMap(([name, { kind, value }]) =>
      kind === "graph" ? name : kind === "graphs" ? `${name}[${value.length}]` : [],
    )
    .sort()
    .join(", ") || undefined;

export class GraphDiff {
  readonly nodes: NodeChange[] = [];
  /** Each output of the top-level graph that now comes from elsewhere. */
  readonly outputs: Change[];
  /** Every weight of both graphs, changed or not. One that many nodes share may be in several pairs. */
  readonly weights: WeightPair[] = [];
  readonly renames: Rename[] = [];
  private readonly weightPartners = new Map<Node, Set<Node>>();

  constructor(
    readonly matching: FullMatching,
    private readonly outermost: readonly string[],
  ) {
    const { before, after } = matching;
    for (const node of before.nodes) this.compare(node, matching.partnerOf(node));
    for (const node of after.nodes.filter((node) => !matching.partnerOf(node))) {
      this.nodes.push({ status: "added", after: node, within: this.within(after, node), changes: [] });
    }
    this.outputs = matching
      .outputSources(before.model, after.model)
      .flatMap(([name, ours, theirs]) => this.rewiring(`source of output ${quote(name)}`, ours, theirs));
    this.pairDefaults();
    this.pairLeftoverWeights();
  }

  /** About the length of its report. */
  get size(): number {
    const isAlike = ({ before, after }: WeightPair) =>
      before && after && fingerprint(before.weight) === fingerprint(after.weight);
    return this.nodes.length + this.outputs.length + this.weights.filter((pair) => !isAlike(pair)).length;
  }

  private within(tree: GraphTree, node: Node): readonly string[] {
    const graph = tree.graphOf(node);
    const owner = tree.ownerOf(graph);
    return owner ? [...this.within(tree, owner), `${bodyName(owner, graph)} of ${owner}`] : this.outermost;
  }

  private compare(before: Node, after: Node | undefined): void {
    const changes = after ? this.changesOf(before, after) : [];
    if (!after || changes.length > 0) {
      const within = this.within(this.matching.before, before);
      this.nodes.push({ status: after ? "changed" : "removed", before, after, within, changes });
    }
    if (!after) return;
    this.noteRename("node", before.name, after.name);
    for (const { name, id } of before.outputs) {
      // The name of an output is part of the interface.
      const isPort = this.matching.before.model.has(before) && this.matching.before.model.isOutput(id);
      if (!isPort) this.noteRename("tensor", name, after.outputs[id.slot]?.name);
    }
  }

  private noteRename(kind: Rename["kind"], before: string | undefined, after: string | undefined): void {
    if (before !== undefined && after !== undefined && before !== after) this.renames.push({ kind, before, after });
  }

  private changesOf(a: Node, b: Node): Change[] {
    const { before, after, graphPairs } = this.matching;
    const ours = before.sourcesOf(a);
    const theirs = after.sourcesOf(b);
    const hasMoved = graphPairs.get(before.graphOf(a)) !== after.graphOf(b);
    const place = (tree: GraphTree, node: Node) => this.within(tree, node).at(-1) ?? "the top-level graph";
    return [
      ...changeOf("op", fullOpName(a.op), fullOpName(b.op)),
      ...(hasMoved ? [{ what: "place", before: place(before, a), after: place(after, b) }] : []),
      ...changedAttributes(a.op, b.op).map(attributeChange),
      ...range(Math.max(ours.length, theirs.length)).flatMap((slot) =>
        this.rewiring(`input ${slot}`, ours[slot], theirs[slot]),
      ),
      ...changeOf("outputs", producedSlots(a), producedSlots(b)),
      ...changeOf("bodies", bodyNames(a), bodyNames(b)),
      ...this.matching.bodyPairs(a, b).flatMap(([x, y]) => this.bodyChanges(bodyName(a, x), x, y)),
    ];
  }

  private bodyChanges(name: string, a: Model, b: Model): Change[] {
    return [
      ...changeOf(`inputs of ${name}`, `${a.inputs.length}`, `${b.inputs.length}`),
      ...changeOf(`outputs of ${name}`, `${a.outputs.length}`, `${b.outputs.length}`),
      ...this.matching
        .outputSources(a, b)
        .flatMap(([, ours, theirs], slot) => this.rewiring(`output ${slot} of ${name}`, ours, theirs)),
    ];
  }

  /** The change, if two operands are not the same tensor. Two weights at one place are a pair, whatever they hold. */
  private rewiring(what: string, a: NodeOutput | undefined, b: NodeOutput | undefined): Change[] {
    if (a?.constant && b?.constant) {
      this.pairWeights({ node: a.node, weight: a.constant }, { node: b.node, weight: b.constant });
      return [];
    }
    const isSame = a && b ? a.slot === b.slot && this.matching.partnerOf(a.node) === b.node : a === b;
    if (isSame) return [];
    const [before, after] = [a, b].map(describeSource);
    return [{ what, before, after: after === before ? "another tensor of that name" : after }];
  }

  private pairWeights(before: StoredWeight, after: StoredWeight): void {
    const { weightPartners } = this;
    const partners = weightPartners.get(before.node) ?? new Set();
    if (partners.has(after.node)) return;
    weightPartners.set(before.node, partners.add(after.node));
    this.weights.push({ before, after, within: this.within(this.matching.before, before.node) });
    if (!isStructural(before.node.op, "Input"))
      this.noteRename("weight", tensorName(before.node), tensorName(after.node));
  }

  private pairDefaults(): void {
    const { model } = this.matching.before;
    for (const { outlet } of model.inputs) {
      const node = model.node(outlet.node);
      const partner = this.matching.partnerOf(node);
      const ours = storedValue(node.op);
      const theirs = partner && storedValue(partner.op);
      if (ours && theirs) this.pairWeights({ node, weight: ours.weight }, { node: partner, weight: theirs.weight });
    }
  }

  /** The weights that no pair of nodes reads are paired by their contents, or else by their names. */
  private pairLeftoverWeights(): void {
    const { before, after } = this.matching;
    const paired = new Set(this.weights.flatMap((pair) => [pair.before?.node, pair.after?.node]));
    const leftOf = ({ constants }: GraphTree) =>
      [...constants].flatMap(([node, weight]) => (paired.has(node) ? [] : [{ node, weight }]));
    const contents = ({ weight }: StoredWeight) => fingerprint(weight);
    const name = ({ node }: StoredWeight) => tensorName(node);
    for (const keyOf of [(stored: StoredWeight) => `${contents(stored)} ${name(stored)}`, contents, name]) {
      const candidates = grouped(leftOf(after).reverse(), keyOf);
      for (const ours of leftOf(before)) {
        const theirs = candidates.get(keyOf(ours))?.pop();
        if (!theirs) continue;
        this.pairWeights(ours, theirs);
        paired.add(ours.node).add(theirs.node);
      }
    }
    for (const stored of leftOf(before))
      this.weights.push({ before: stored, within: this.within(before, stored.node) });
    for (const stored of leftOf(after)) this.weights.push({ after: stored, within: this.within(after, stored.node) });
  }
}

/**
 * No one way of matching suits every change. Structure suits a new export, whose names have shifted. Weights suit a
 * layer that was added among its like, and names suit that together with new weights. The shortest account is kept.
 */
const ANCHORS = [[], [byConstants], [byTensorName, byName]];

export function diffGraphs(a: Model, b: Model, pairPorts: PortPairing, within: readonly string[] = []): GraphDiff {
  const [before, after] = [a, b].map((graph) => new GraphTree(graph, undefined, "all"));
  const attempt = (index: number) =>
    new GraphDiff(new FullMatching(before, after, { pairPorts, anchors: ANCHORS[index] }), within);
  let best = attempt(0);
  for (let index = 1; index < ANCHORS.length && best.size > 0; index++) {
    const other = attempt(index);
    if (other.size < best.size) best = other;
  }
  return best;
}
