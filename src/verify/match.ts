/**
 * Pairs the nodes of two models. Names change from one export to the next, so structure decides: two nodes are a pair if
 * they have one op type and stand at the same place beside a pair. Names only bridge the parts that were rewritten.
 * Constants are no nodes here; they are operands of the nodes that read them.
 */
import { fingerprint } from "../../passes/clean/fingerprint.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf, captureSlot, isOp, isStructural, opName, storedValue } from "../graph/op.ts";
import type { Weight } from "../tensor/weight.ts";

/** The graphs inside a node. A caller may count the body of a called function among them. */
export type InnerGraphsOf = (graph: Model, node: Node) => readonly Model[];

/** Where a value comes from, seen through the captures of bodies. */
export interface NodeOutput {
  readonly node: Node;
  readonly slot: number;
  readonly constant?: Weight;
}

/** All the graphs of a model, and where each node lies. */
export class GraphTree {
  /** The nodes that compute something which the outputs need, each after what it reads, and bodies after their node. */
  readonly nodes: Node[] = [];
  private readonly graphs = new Map<Node, Model>();
  private readonly owners = new Map<Model, Node>();
  private readonly readers = new Map<Node, Node[]>();

  constructor(
    readonly model: Model,
    private readonly inner: InnerGraphsOf = (_, { op }) => bodiesOf(op),
  ) {
    this.add(model);
  }

  private add(graph: Model): void {
    for (const node of graph.nodes) this.graphs.set(node, graph);
    for (const node of graph.order()) {
      if (isStructural(node.op) || isOp(node.op, "Constant")) continue;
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
    if (isStructural(node.op, "Initializer")) return { node, slot, constant: storedValue(node.op)?.weight };
    return { node, slot, constant: isOp(node.op, "Constant") ? node.outputs[0].fact.constant : undefined };
  }

  /** By input slot. An omitted input is `undefined`. */
  sourcesOf(node: Node): (NodeOutput | undefined)[] {
    return node.inputs.map((outlet) => outlet && this.source(this.graphOf(node), outlet));
  }
}

/** Items by key, in their order. */
function grouped<T>(items: Iterable<T>, keyOf: (item: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key)?.push(item);
  }
  return groups;
}

/** Something by which a node may be told from the other nodes of its op type. */
type Mark = (node: Node, outline: GraphTree) => string;

const byConstants: Mark = (node, outline) =>
  `${outline.sourcesOf(node).map((source) => (source?.constant ? fingerprint(source.constant) : ""))}`;

const byName: Mark = (node) => node.label;
const byTensorName: Mark = (node) => node.outputs[0]?.name ?? "";
const byTypeAlone: Mark = () => "";

/** The models must be analysed. */
export class Matching {
  private readonly partners = new Map<Node, Node>();
  /** The pairs, by the first model's node, whose makers and whose readers have yet to be looked at. */
  private readonly toMakers: Node[] = [];
  private readonly toReaders: Node[] = [];

  constructor(
    readonly before: GraphTree,
    readonly after: GraphTree,
  ) {
    this.pairGraphs(before.model, after.model);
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

  private pair(a: Node, b: Node): void {
    if (this.partners.has(a) || this.partners.has(b) || opName(a.op) !== opName(b.op)) return;
    this.partners.set(a, b).set(b, a);
    this.toMakers.push(a);
    this.toReaders.push(a);
  }

  private pairSources(a: NodeOutput | undefined, b: NodeOutput | undefined): void {
    if (!a || !b || a.constant || b.constant || a.slot !== b.slot || isStructural(a.node.op)) return;
    this.pair(a.node, b.node);
  }

  private pairGraphs(a: Model, b: Model): void {
    for (const [slot, { outlet }] of a.inputs.slice(0, b.inputs.length).entries()) {
      this.pair(a.node(outlet.node), b.node(b.inputs[slot].outlet.node));
    }
    for (const [slot, { outlet }] of a.outputs.slice(0, b.outputs.length).entries()) {
      this.pairSources(this.before.source(a, outlet), this.after.source(b, b.outputs[slot].outlet));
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
  private spread(): void {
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
