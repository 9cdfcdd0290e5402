/**
 * Pairs the nodes of two models. Names change from one export to the next, so structure decides: two nodes are a pair if
 * they have one op type and stand at the same place beside a pair. Names only bridge the parts that were rewritten.
 * Constants are no nodes here; they are operands of the nodes that read them.
 */
import { fingerprint } from "../../passes/clean/fingerprint.ts";
import { applicationOf } from "../analysis/index.ts";
import { Fact } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model, Port } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf, captureSlot, isOp, isStructural, opName, storedValue } from "../graph/op.ts";
import { OpContext } from "../ops/context.ts";
import { constantOf } from "../ops/source/constants.ts";
import type { Weight } from "../tensor/weight.ts";

/** The graphs inside a node. A caller may count the body of a called function among them. */
export type InnerGraphsOf = (graph: Model, node: Node) => readonly Model[];

/** Where a value comes from, seen through the captures of bodies. */
export interface NodeOutput {
  readonly node: Node;
  readonly slot: number;
  readonly constant?: Weight;
}

/** The value of an initializer or a Constant. A Constant in a function has none if it takes its value from the call. */
function weightOf(node: Node): Weight | undefined {
  const { op, outputs } = node;
  if (isStructural(op, "Initializer")) return storedValue(op)?.weight;
  if (!isOp(op, "Constant")) return undefined;
  if (outputs[0]?.fact.constant) return outputs[0].fact.constant;
  const [attribute] = op.attributes.values();
  const hasValue = /^((sparse_)?tensor|(int|float|string)s?)$/.test(attribute?.kind ?? "");
  const applied = hasValue ? applicationOf(node, () => Fact.unknown) : undefined;
  return applied && constantOf(new OpContext(applied));
}

/** All the graphs of a model, and where each node lies. */
export class GraphTree {
  /** The nodes that compute something, each after what it reads, and bodies after their node. */
  readonly nodes: Node[] = [];
  /** The initializers and Constant nodes. */
  readonly constants = new Map<Node, Weight>();
  private readonly graphs = new Map<Node, Model>();
  private readonly owners = new Map<Model, Node>();
  private readonly readers = new Map<Node, Node[]>();

  /** By default it leaves out the nodes that no output needs. */
  constructor(
    readonly model: Model,
    private readonly inner: InnerGraphsOf = (_, { op }) => bodiesOf(op),
    private readonly scope: "needed" | "all" = "needed",
  ) {
    this.add(model);
  }

  private add(graph: Model): void {
    for (const node of graph.nodes) this.graphs.set(node, graph);
    for (const node of graph.order(this.scope)) {
      const weight = weightOf(node);
      if (weight) this.constants.set(node, weight);
      if (weight || isStructural(node.op)) continue;
      this.nodes.push(node);
      for (const source of this.sourcesOf(node)) {
        if (!source) continue;
        if (!this.readers.has(source.node)) this.readers.set(source.node, []);
        this.readers.get(source.node)?.push(node);
      }
      for (const body of this.bodiesOf(node)) {
        this.owners.set(body, node);
        this.add(body);
      }
    }
  }

  graphOf(node: Node): Model {
    return this.graphs.get(node) as Model;
  }

  /** The node whose body this graph is. */
  ownerOf(graph: Model): Node | undefined {
    return this.owners.get(graph);
  }

  bodiesOf(node: Node): readonly Model[] {
    return this.inner(this.graphOf(node), node);
  }

  readersOf(node: Node): readonly Node[] {
    return this.readers.get(node) ?? [];
  }

  source(graph: Model, { node: id, slot }: OutletId): NodeOutput {
    const node = graph.node(id);
    const captured = captureSlot(node.op);
    const owner = this.owners.get(graph);
    if (owner && captured !== undefined) return this.source(this.graphOf(owner), owner.captures[captured]);
    return { node, slot, constant: this.constants.get(node) };
  }

  /** By input slot. An omitted input is `undefined`. */
  sourcesOf(node: Node): (NodeOutput | undefined)[] {
    return node.inputs.map((outlet) => outlet && this.source(this.graphOf(node), outlet));
  }
}

/** Items by key, in their order. */
export function grouped<T>(items: Iterable<T>, keyOf: (item: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key)?.push(item);
  }
  return groups;
}

/** Something by which a node may be told from the other nodes of its op type. */
export type Mark = (node: Node, outline: GraphTree) => string;

export const byConstants: Mark = (node, outline) =>
  `${outline.sourcesOf(node).map((source) => (source?.constant ? fingerprint(source.constant) : ""))}`;

export const byName: Mark = (node) => node.label;
export const byTensorName: Mark = (node) => node.outputs[0]?.name ?? "";
export const byTypeAlone: Mark = () => "";

/** Pairs the inputs, or the outputs, of two graphs. */
export type PortPairing = (ours: readonly Port[], theirs: readonly Port[]) => [Port, Port][];

export const byPosition: PortPairing = (ours, theirs) =>
  ours.slice(0, theirs.length).map((port, slot) => [port, theirs[slot]]);

export interface MatchOptions {
  /** For the ports of the top-level graph. The default is `byPosition`. */
  readonly pairPorts?: PortPairing;
  /** Marks that come before structure: two nodes that are alone in having one are a pair, wherever they stand. */
  readonly anchors?: readonly Mark[];
}

export class Matching {
  protected readonly partners = new Map<Node, Node>();
  /** By the first model's graph. */
  readonly graphPairs = new Map<Model, Model>();
  /** The pairs, by the first model's node, whose makers and whose readers have yet to be looked at. */
  private readonly toMakers: Node[] = [];
  private readonly toReaders: Node[] = [];

  constructor(
    readonly before: GraphTree,
    readonly after: GraphTree,
    { pairPorts, anchors = [] }: MatchOptions = {},
  ) {
    for (const mark of anchors) this.pairUnique(before.nodes, after.nodes, mark);
    this.pairGraphs(before.model, after.model, pairPorts);
    this.spread();
    for (const mark of [byTensorName, byName, byConstants, byTypeAlone]) {
      this.pairUnique(before.nodes, after.nodes, mark);
      this.spread();
    }
  }

  /** The node of the other model that stands for this one, of either model. */
  partnerOf(node: Node): Node | undefined {
    return this.partners.get(node);
  }

  protected pair(a: Node, b: Node): void {
    if (this.partners.has(a) || this.partners.has(b) || opName(a.op) !== opName(b.op)) return;
    this.partners.set(a, b).set(b, a);
    this.toMakers.push(a);
    this.toReaders.push(a);
  }

  private pairSources(a: NodeOutput | undefined, b: NodeOutput | undefined): void {
    if (!a || !b || a.constant || b.constant || a.slot !== b.slot || isStructural(a.node.op)) return;
    this.pair(a.node, b.node);
  }

  private pairGraphs(a: Model, b: Model, pairPorts = byPosition): void {
    this.graphPairs.set(a, b);
    for (const [ours, theirs] of pairPorts(a.inputs, b.inputs)) {
      this.pair(a.node(ours.outlet.node), b.node(theirs.outlet.node));
    }
    for (const [ours, theirs] of pairPorts(a.outputs, b.outputs)) {
      this.pairSources(this.before.source(a, ours.outlet), this.after.source(b, theirs.outlet));
    }
  }

  /** Pairs the unpaired nodes that are alone on each side in having their op type and mark. */
  private pairUnique(ours: readonly Node[], theirs: readonly Node[], mark: Mark): void {
    const groupsOf = (nodes: readonly Node[], outline: GraphTree) =>
      grouped(
        new Set(nodes.filter((node) => !this.partners.has(node))),
        (node) => `${opName(node.op)} ${mark(node, outline)}`,
      );
    const candidates = groupsOf(theirs, this.after);
    for (const [key, [node, ...twins]] of groupsOf(ours, this.before)) {
      const [other, ...rivals] = candidates.get(key) ?? [];
      if (other && twins.length + rivals.length === 0) this.pair(node, other);
    }
  }

  /** An input has one maker, while an output may have many readers. So makers come first, as they leave no choice. */
  protected spread(): void {
    const { before, after } = this;
    while (this.toMakers.length + this.toReaders.length > 0) {
      const looksBack = this.toMakers.length > 0;
      const a = (looksBack ? this.toMakers : this.toReaders).pop() as Node;
      const b = this.partners.get(a) as Node;
      if (!looksBack) {
        for (const mark of [byConstants, byTypeAlone]) this.pairUnique(before.readersOf(a), after.readersOf(b), mark);
        continue;
      }
      const theirs = after.sourcesOf(b);
      for (const [slot, source] of before.sourcesOf(a).entries()) this.pairSources(source, theirs[slot]);
      for (const [ours, other] of this.bodyPairs(a, b)) this.pairGraphs(ours, other);
    }
  }

  /** The bodies of a pair, by the attributes that hold them, which a file may list in any order. */
  bodyPairs(a: Node, b: Node): [Model, Model][] {
    const sorted = (node: Node, outline: GraphTree) => {
      const names = new Map([...node.op.attributes].map(([name, { value }]): [unknown, string] => [value, name]));
      return outline.bodiesOf(node).toSorted((x, y) => (names.get(x) ?? "").localeCompare(names.get(y) ?? ""));
    };
    const theirs = sorted(b, this.after);
    return sorted(a, this.before)
      .slice(0, theirs.length)
      .map((body, index) => [body, theirs[index]]);
  }
}
