import { Fact } from "./fact.ts";
import type { OutletId } from "./ids.ts";
import type { Model } from "./model.ts";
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

  /** Changes the model, and removes the nodes that the change leaves without a reader. */
  apply(): PatchEffect {
    const { model } = this;
    const moves = [...this.replacements].map(([from, to]) => ({
      from,
      to,
      inlets: [...model.outlet(from).successors],
    }));
    const added = this.commit();
    const rewired: Node[] = [];
    const informed: Node[] = [];
    const sources = new Set([...added, ...this.unwanted]);
    for (const { from, to, inlets } of moves) {
      this.passOnName(from, to);
      const informs = !Fact.equals(model.fact(from), model.fact(to));
      for (const inlet of inlets) {
        rewired.push(model.node(inlet.node));
        if (informs) informed.push(model.node(inlet.node));
      }
      model.reroute(from, to, inlets);
      sources.add(model.node(from.node)).add(model.node(to.node));
    }
    const removed: Node[] = [];
    const pending = [...sources];
    for (let node = pending.pop(); node; node = pending.pop()) {
      if (!model.has(node) || isStructural(node.op, "Input") || node.outputs.some(({ id }) => model.isRead(id)))
        continue;
      for (const source of node.sources()) {
        const maker = model.node(source.node);
        sources.add(maker);
        pending.push(maker);
      }
      model.removeNode(node);
      if (node.id < this.firstId) removed.push(node);
    }
    const remaining = (nodes: Iterable<Node>) => [...nodes].filter((node) => model.has(node));
    return { added: remaining(added), removed, rewired: remaining(rewired), informed, sources: remaining(sources) };
  }

  private adopt(staged: Node): Node {
    const names = staged.outputs.map(({ name }) => name);
    const node = this.model.addNode(staged.name, staged.op, staged.inputs, names);
    this.model.setCaptures(node, staged.captures);
    return node.takeKnowledge(staged);
  }

  /** A new outlet takes the tensor name of the one that it replaces, so that people can still find it. */
  private passOnName(from: OutletId, to: OutletId): void {
    const [old, current] = [this.model.outlet(from), this.model.outlet(to)];
    if (to.node >= this.firstId && old.name !== undefined) [old.name, current.name] = [current.name, old.name];
  }
}
