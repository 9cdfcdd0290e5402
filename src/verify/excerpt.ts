/** The part of a graph around a patch, kept so that it can be made into two small models: one before, and one after. */
import { settle } from "../analysis/contents.ts";
import { AnalysableModel } from "../analysis/index.ts";
import * as D from "../dims/index.ts";
import { dependsOnData, Fact } from "../graph/fact.ts";
import { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import { isStructural, mapBodies, type Op } from "../graph/op.ts";
import type { Patch } from "../graph/patch.ts";
import type { SizeAssignment } from "./sizes.ts";

/** A node as it was when the patch was made. */
interface Kept {
  readonly name: string;
  readonly op: Op;
  readonly inputs: readonly (OutletId | undefined)[];
  readonly captures: readonly OutletId[];
  readonly outputs: readonly { readonly name?: string; readonly fact: Fact }[];
  /** How many old nodes lie between it and the patch. It is -1 for a node that the patch adds. */
  readonly distance: number;
}

/** An excerpt goes back this far from the patch, and holds at most this many old nodes. */
const MAX_DISTANCE = 12;
const MAX_NODES = 128;

const sourcesOf = ({ inputs, captures }: Pick<Kept, "inputs" | "captures">) =>
  [...inputs, ...captures].filter((source) => source !== undefined);

export class Excerpt {
  private readonly kept = new Map<number, Kept>();
  private readonly facts = new Map<OutletId, Fact>();
  private readonly replacements: readonly (readonly [from: OutletId, to: OutletId])[];
  /** The old tensors that the patch reads. */
  private readonly operands = new Set<OutletId>();

  /** The patch must not have been applied yet. */
  constructor(
    patch: Patch,
    private readonly root: Model,
  ) {
    const { model } = patch;
    const isNew = ({ node }: OutletId) => node >= model.nextId;
    this.replacements = [...patch.replacements].filter(([from]) => model.isRead(from));
    const added = new Set(this.replacements.map(([, to]) => to));
    for (const outlet of added) {
      if (!isNew(outlet)) this.operands.add(outlet);
      else for (const source of this.keep(patch, outlet, -1)) added.add(source);
    }
    const distances = new Map([...this.replacements.map(([from]) => from), ...this.operands].map((x) => [x, 0]));
    for (const [outlet, distance] of distances) {
      this.facts.set(outlet, model.fact(outlet));
      if (distance >= MAX_DISTANCE || distances.size > MAX_NODES + this.operands.size) continue;
      if (isStructural(model.node(outlet.node).op)) continue;
      for (const source of this.keep(patch, outlet, distance)) {
        if (!distances.has(source)) distances.set(source, distance + 1);
      }
    }
  }

  private keep(patch: Patch, outlet: OutletId, distance: number): OutletId[] {
    const node = patch.node(outlet.node);
    if (this.kept.has(node.id)) return [];
    this.kept.set(node.id, {
      name: node.name,
      op: mapBodies(node.op, (body) => body.clone()),
      inputs: [...node.inputs],
      captures: [...node.captures],
      outputs: node.outputs.map(({ name, fact }) => ({ name, fact })),
      distance,
    });
    return node.sources();
  }

  get isEmpty(): boolean {
    return this.replacements.length === 0;
  }

  get addedOps(): Op[] {
    return [...this.kept.values()].filter(({ distance }) => distance < 0).map(({ op }) => op);
  }

  /** The ops of the nodes that the patch stands in for, and of those that it reads. */
  get oldOps(): Op[] {
    const outlets = new Set(this.replacements.map(([from]) => from));
    for (const outlet of outlets) {
      const node = this.kept.get(outlet.node);
      if (node && !this.operands.has(outlet)) for (const source of sourcesOf(node)) outlets.add(source);
    }
    return [...outlets].flatMap(({ node }) => this.kept.get(node)?.op ?? []);
  }

  /**
   * Two models with the same inputs, which give the replaced tensors as they were and as the patch makes them. With a
   * `depth`, they hold the old nodes that lie up to that far back. Without, they start at the tensors that the patch
   * reads. `sizeOf` gives the size of each symbol.
   */
  models(sizeOf: (symbol: D.DimSymbol) => number, depth?: number): [Model, Model] {
    const fixed = (fact: Fact) => {
      const sizes: SizeAssignment = new Map(Fact.symbolsOf(fact).map((symbol) => [symbol.key, sizeOf(symbol)]));
      return settle(Fact.mapDims(fact, (dim) => D.evaluate(dim, sizes) || 0));
    };
    const replaced = new Set(this.replacements.map(([from]) => from));
    const isCut = (outlet: OutletId) => {
      const node = this.kept.get(outlet.node);
      if (!node) return true;
      if (node.distance < 0 || replaced.has(outlet)) return false;
      const { constant, values } = node.outputs[outlet.slot].fact;
      if (constant || values?.every((dim) => !dependsOnData(dim))) return true;
      // An integer from data may be the size of another input, and then both must get it from `sizeOf`.
      if (values && (depth ?? 1) === 1) return true;
      return depth === undefined ? this.operands.has(outlet) : node.distance >= depth;
    };
    const model = Object.assign(new AnalysableModel({ opsets: this.root.opsets }), { functions: this.root.functions });
    const copies = new Map<OutletId, OutletId>();
    // The depth of this recursion is bounded by the size of a patch and of its excerpt.
    const copy = (outlet: OutletId): OutletId => {
      const known = copies.get(outlet);
      if (known) return known;
      const name = `t${outlet.node}_${outlet.slot}`;
      if (isCut(outlet)) {
        const fact = fixed(this.facts.get(outlet) ?? Fact.unknown);
        copies.set(outlet, fact.constant ? model.addConstant(name, fact.constant) : model.addInput(name, fact));
        return copy(outlet);
      }
      const { op, inputs, captures, outputs, ...old } = this.kept.get(outlet.node) as Kept;
      const sources = inputs.map((source) => source && copy(source));
      const captured = captures.map(copy);
      const names = outputs.map((output) => output.name);
      const node = model.addNode(old.name, op, sources, names);
      model.setCaptures(node, captured);
      for (const { id } of node.outputs) {
        const original = OutletId.of(outlet.node, id.slot);
        if (!copies.has(original) && !isCut(original)) copies.set(original, id);
      }
      return copy(outlet);
    };
    const ends = this.replacements.map((pair) => pair.map(copy));
    const ending = (side: number) => {
      const copied = model.clone();
      for (const [index, pair] of ends.entries()) copied.addOutput(`y${index}`, pair[side]);
      return copied;
    };
    return [ending(0), ending(1)];
  }
}
