import { Fact } from "./fact.ts";
import type { OutletId } from "./ids.ts";
import type { Model } from "./model.ts";
import { NameBook, nameAdded } from "./naming.ts";
import { Node, type Outlet } from "./node.ts";
import { isStructural, type Op } from "./op.ts";

export interface PatchEffect {
  readonly added: readonly Node[];
  readonly removed: readonly Node[];
  /** Nodes that remain, and now read another outlet. */
  readonly rewired: readonly Node[];
  /** Those of them whose new source has another fact than the old. */
  readonly informed: readonly Node[];
  /** Nodes that remain, and were added or gained or lost a reader. */
  readonly sources: readonly Node[];
}

/** A change to a model that has not happened yet: new nodes, and outlets to be replaced. */
export class Patch {
  readonly replacements = new Map<OutletId, OutletId>();
  /** The staged nodes that are to be named when the patch is applied, each with its original if it is a copy. */
  protected readonly unnamed = new Map<Node, Node | undefined>();
  private readonly staged: Node[] = [];
  private readonly unwanted: Node[] = [];
  private readonly firstId: number;

  constructor(readonly model: Model) {
    this.firstId = model.nextId;
  }

  /** Stages a node. Its outlets have the ids that they will have once the patch is applied. */
  addNode(
    name: string,
    op: Op,
    inputs: readonly (OutletId | undefined)[],
    outputNames: readonly (string | undefined)[],
    captures: readonly OutletId[] = [],
  ): Node {
    const node = Object.assign(new Node(this.firstId + this.staged.length, name, op, outputNames), {
      inputs,
      captures,
    });
    this.staged.push(node);
    return node;
  }

  /** A node of the model, or a staged one. */
  node(id: number): Node {
    return id >= this.firstId ? this.staged[id - this.firstId] : this.model.node(id);
  }

  outlet(id: OutletId): Outlet {
    return this.node(id.node).outputs[id.slot];
  }

  fact(id: OutletId): Fact {
    return this.outlet(id).fact;
  }

  /** Whatever in the model reads `from` is to read `to`. Staged nodes may still read `from`. */
  shunt(from: OutletId, to: OutletId): this {
    if (from !== to) this.replacements.set(from, to);
    return this;
  }

  /** Shunts a node's outputs, in order. One that nothing reads needs no replacement. */
  replace(node: Node, ...outlets: (OutletId | undefined)[]): this {
    return this.replaceAll(node, outlets);
  }

  /** As `replace`, for a list of any length. A call has room for only so many arguments. */
  replaceAll(node: Node, outlets: readonly (OutletId | undefined)[]): this {
    for (const [slot, outlet] of outlets.entries()) if (outlet) this.shunt(node.output(slot), outlet);
    return this;
  }

  /** Asks for a node that nothing reads to be removed. */
  remove(node: Node): this {
    this.unwanted.push(node);
    return this;
  }

  /** Whether the patch is as a new one would be: nothing has been staged or asked for, nor added to the model. */
  get isBlank(): boolean {
    const { staged, unwanted, replacements, firstId, model } = this;
    return staged.length + unwanted.length + replacements.size === 0 && firstId === model.nextId;
  }

  /** Whether applying the patch would leave the model as it is. */
  get isEmpty(): boolean {
    return this.unwanted.length === 0 && ![...this.replacements.keys()].some((from) => this.model.isRead(from));
  }

  /** Adds the staged nodes to the model, and does nothing else. */
  commit(): Node[] {
    if (this.model.nextId !== this.firstId) throw new Error("the model has changed since this patch was begun");
    return this.staged.map((staged) => this.adopt(staged));
  }

  /** What `apply` would do: the staged nodes that would be read, and the model's nodes that would not. */
  forecast(): Pick<PatchEffect, "added" | "removed"> {
    const { model, replacements } = this;
    const isStaged = (outlet: OutletId) => outlet.node >= this.firstId;
    const usesBefore = (outlet: OutletId) =>
      isStaged(outlet) ? 0 : model.outlet(outlet).successors.length + Number(model.isOutput(outlet));
    const changes = new Map<OutletId, number>();
    const change = (outlet: OutletId, by: number) => changes.set(outlet, (changes.get(outlet) ?? 0) + by);
    const isRead = ({ outputs }: Node) => outputs.some(({ id }) => usesBefore(id) + (changes.get(id) ?? 0) > 0);

    const added = new Set<Node>();
    for (const [from, to] of replacements) {
      change(from, -usesBefore(from));
      change(to, usesBefore(from));
      if (isStaged(to)) added.add(this.node(to.node));
    }
    for (const node of added) {
      for (const source of node.sources()) {
        change(source, 1);
        if (isStaged(source)) added.add(this.node(source.node));
      }
    }
    const unread = new Set<Node>();
    const pending = [...replacements].flat();
    for (let outlet = pending.pop(); outlet; outlet = pending.pop()) {
      const node = this.node(outlet.node);
      if (unread.has(node) || isRead(node) || isStructural(node.op, "Input")) continue;
      unread.add(node);
      for (const source of node.sources()) {
        const current = isStaged(outlet) ? source : (replacements.get(source) ?? source);
        change(current, -1);
        pending.push(current);
      }
    }
    return {
      added: [...added].filter((node) => !unread.has(node)),
      removed: [...unread].filter((node) => !added.has(node)),
    };
  }

  /**
   * Changes the model, removes the nodes that the change leaves without a reader, and passes their names on. A series of
   * patches shares one `book`.
   */
  apply(book = new NameBook()): PatchEffect {
    const { model } = this;
    const moves = [...this.replacements].map(([from, to]) => ({
      from,
      to,
      inlets: [...model.outlet(from).successors],
    }));
    const added = this.commit();
    const moved = moves.map(({ from, to }) => ({
      from: model.outlet(from),
      to: model.outlet(to),
      maker: model.node(from.node),
    }));
    const rewired: Node[] = [];
    const informed: Node[] = [];
    const sources = new Set([...added, ...this.unwanted]);
    for (const { from, to, inlets } of moves) {
      const informs = !Fact.equals(model.fact(from), model.fact(to));
      for (const inlet of inlets) {
        rewired.push(model.node(inlet.node));
        if (informs) informed.push(model.node(inlet.node));
      }
      model.reroute(from, to, inlets);
      sources.add(model.node(from.node)).add(model.node(to.node));
    }
    const removed = new Map<Node, (string | undefined)[]>();
    const pending = [...sources];
    for (let node = pending.pop(); node; node = pending.pop()) {
      if (!model.has(node) || isStructural(node.op, "Input") || node.outputs.some(({ id }) => model.isRead(id)))
        continue;
      for (const source of node.sources()) {
        const maker = model.node(source.node);
        sources.add(maker);
        pending.push(maker);
      }
      const operands = node.inputs.map((source) => source && model.outlet(source).name);
      if (node.id < this.firstId) removed.set(node, operands);
      model.removeNode(node);
    }
    const remaining = (nodes: Iterable<Node>) => [...nodes].filter((node) => model.has(node));
    const kept = remaining(added);
    const unnamed = new Map([...this.unnamed].map(([{ id }, original]) => [added[id - this.firstId], original]));
    const { importance } = this;
    nameAdded({ model, added: kept, removed, moves: moved, unnamed, stem: this.stem(), importance }, book);
    return {
      added: kept,
      removed: [...removed.keys()],
      rewired: remaining(rewired),
      informed,
      sources: remaining(sources),
    };
  }

  /** What a new node is named after, if it takes the place of none. */
  protected stem(): string {
    return "";
  }

  /** Which of several nodes passes its name on to the one that fuses them: the greatest. */
  protected importance(_node: Node): number {
    return 1;
  }

  private adopt(staged: Node): Node {
    const names = staged.outputs.map(({ name }) => name);
    const node = this.model.addNode(staged.name, staged.op, staged.inputs, names);
    this.model.setCaptures(node, staged.captures);
    return node.takeKnowledge(staged);
  }
}
