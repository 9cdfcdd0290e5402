/**
 * A graph whose batch is being made dynamic, in place.
 *
 * Its facts stay those of the model with the batch baked in. A tensor either has a placement, and then holds the rows of
 * the new batch there, or is shared by all rows, and then keeps the very value that it had.
 */
import { Builder } from "../../analysis/builder.ts";
import { applicationOf } from "../../analysis/index.ts";
import * as D from "../../dims/index.ts";
import { Fact } from "../../graph/fact.ts";
import { InletId, type OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import { Names } from "../../graph/names.ts";
import type { Node } from "../../graph/node.ts";
import { storedValue } from "../../graph/op.ts";
import { checkSignature } from "../../ops/check.ts";
import { ifDetermined, known } from "../../ops/context.ts";
import type { Composer, ComposerInput, Parameters } from "../../ops/definition.ts";
import { writeSizes } from "../../ops/write-sizes.ts";
import { range } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Weight } from "../../tensor/weight.ts";
import type { Batching } from "./batching.ts";
import { type Placement, shapeIn } from "./placement.ts";

/** Gives a new node the types of its outputs. Their shapes would mix the baked batch with the new one. */
function inferTypes(node: Node, factOf: (outlet: OutletId) => Fact): void {
  const stored = storedValue(node.op);
  const facts = stored ? [Fact.constant(stored.weight)] : checkSignature(known(applicationOf(node, factOf)));
  for (const outlet of node.outputs) outlet.fact = facts[outlet.id.slot];
}

export class BatchedGraph implements Composer {
  readonly placements = new Map<OutletId, Placement>();
  /** Tensors that have been laid out anew, by the tensor, the shape and the placement. */
  readonly placed = new Map<string, OutletId>();
  /** The sequences that are known to have no items. */
  readonly empty = new Set<OutletId>();
  /** In a loop's body: the states that are shared so far, each with the axis on which it turned out to need the batch. */
  readonly sharedStates = new Map<OutletId, number | undefined>();
  /** The node that is being repaired. New nodes are named after it. */
  current?: Node;
  isChanged = false;
  private readonly names = new Names();
  /** By the key of a dim: how to read it at run time, and what that gave. */
  private readonly readers = new Map<string, () => OutletId>();
  private readonly sizesRead = new Map<string, OutletId>();

  /** `readRows` gives the number of rows to a body or a function, from the graph around it. */
  constructor(
    readonly model: Model,
    readonly batching: Batching,
    readRows?: () => OutletId,
  ) {
    for (const { name } of model.nodes) this.names.claim(name);
    if (readRows) this.readers.set(D.keyOf(batching.rows), readRows);
  }

  fact(outlet: OutletId): Fact {
    return this.model.fact(outlet);
  }

  /** The shape with the batch baked in. */
  shape(outlet: OutletId): D.Dims {
    return shapeIn(this.fact(outlet));
  }

  op(type: string, inputs: readonly ComposerInput[], parameters: Parameters = {}): OutletId {
    return this.ops(type, inputs, parameters, 1)[0];
  }

  ops(type: string, inputs: readonly ComposerInput[], parameters: Parameters, outputCount: number): OutletId[] {
    return this.build((builder) => builder.ops(type, inputs, parameters, outputCount));
  }

  constant(value: Tensor | Weight): OutletId {
    return this.build((builder) => builder.constant(value));
  }

  /** Notes the sizes that a finished tensor can tell at run time. */
  learnSizes(outlet: OutletId): void {
    const { shape = [], values, dtype } = this.fact(outlet);
    const placement = this.placements.get(outlet);
    const offer = (dim: D.Dim, read: () => OutletId) => {
      if (typeof dim !== "number" && !this.readers.has(dim.key)) this.readers.set(dim.key, read);
    };
    const along = (axis: number) => this.op("Gather", [this.op("Shape", [outlet]), [axis]]);
    for (const [axis, dim] of shape.entries()) if (axis !== placement?.axis) offer(dim, () => along(axis));
    if (dtype === "int64" && shape.length === 1 && !placement) {
      for (const [index, dim] of values?.entries() ?? []) offer(dim, () => this.op("Gather", [outlet, [index]]));
    }
    if (!placement || this.fact(outlet).kind !== "tensor") return;
    const { rows } = this.batching;
    const each = D.mul(placement.outer, placement.inner);
    if (each === 1) offer(rows, () => along(placement.axis));
    else if (typeof each === "number") offer(rows, () => this.op("Div", [along(placement.axis), [each]]));
    else offer(each, () => this.op("Div", [along(placement.axis), this.sizes([rows])]));
  }

  /** An int64 vector. Undetermined where no tensor so far tells one of the sizes. */
  sizes(dims: readonly D.Dim[]): OutletId {
    const [only] = dims;
    return (dims.length === 1 && this.read(only)) || writeSizes(this, dims, (dim) => this.read(dim));
  }

  /** A Reshape to these sizes. One of them may be left for it to work out. */
  reshape(x: OutletId, dims: readonly D.Dim[]): OutletId {
    const open = range(dims.length).filter((axis) => typeof dims[axis] !== "number");
    const isKnown = (axis: number) => ifDetermined(() => this.sizes([dims[axis]])) !== undefined;
    const rest = open.length === 1 && !dims.includes(0) ? open[0] : open.find((axis) => !isKnown(axis));
    if (rest !== undefined) return this.op("Reshape", [x, this.sizes(dims.with(rest, -1))]);
    return this.op("Reshape", [x, this.sizes(dims)], { allowzero: this.opset >= 14 ? 1 : undefined });
  }

  /** Repeats each axis of a tensor of this shape. */
  repeat(x: OutletId, shape: D.Dims, counts: D.Dims): OutletId {
    const onlyStretches = counts.every((count, axis) => count === 1 || shape[axis] === 1);
    return this.op(onlyStretches && this.opset >= 8 ? "Expand" : "Tile", [x, this.sizes(counts)]);
  }

  /** A vector of integers with another value at one index. */
  withEntry(vector: OutletId, index: number, value: D.Dim): OutletId {
    const { dtype = "int64", constant } = this.fact(vector);
    const entry = typeof value === "number" ? this.constant(Tensor.from([value], [1], dtype)) : this.sizes([value]);
    const length = Number(known(this.shape(vector)[0]));
    const part = (start: number, count: number) =>
      constant
        ? this.constant(constant.tensor().slice(0, start, count).copy())
        : this.op("Gather", [vector, range(count).map((at) => start + at)]);
    if (constant && typeof value === "number") {
      const entries = [...constant.tensor().data].map((old, at) => (at === index ? value : old));
      return this.constant(Tensor.from(entries, [length], dtype));
    }
    const parts = [index > 0 && part(0, index), entry, index + 1 < length && part(index + 1, length - index - 1)];
    return this.op(
      "Concat",
      parts.filter((piece) => piece !== false),
      { axis: 0 },
    );
  }

  /** Gives a new tensor the baked shape that it stands for, and its placement. */
  settle(x: OutletId, shape: D.Dims, placement: Placement): OutletId {
    this.model.outlet(x).fact = Fact.tensor(this.fact(x).dtype, shape);
    this.placements.set(x, placement);
    return x;
  }

  setInput(node: Node, slot: number, source: OutletId): void {
    if (node.inputs[slot] === source) return;
    this.isChanged = true;
    this.model.addEdge(source, InletId.of(node.id, slot));
  }

  /** Puts a new tensor in the place of one of a node's outputs, under its name. */
  replace(node: Node, slot: number, source: OutletId): void {
    const old = node.outputs[slot];
    this.isChanged = true;
    const fresh = this.model.outlet(source);
    // A tensor that is read already has a name and a meaning of its own.
    const result = this.model.isRead(source) || fresh.declared ? this.op("Identity", [source]) : source;
    const placement = this.placements.get(source);
    if (placement) this.placements.set(result, placement);
    Object.assign(this.model.outlet(result), { name: old.name, fact: old.fact, declared: old.declared });
    this.model.reroute(old.id, result);
    this.learnSizes(result);
  }

  get opset(): number {
    return this.model.opsets.get("") ?? 0;
  }

  private read(dim: D.Dim): OutletId | undefined {
    if (typeof dim === "number") return undefined;
    const size = this.sizesRead.get(dim.key) ?? this.readers.get(dim.key)?.();
    if (size) this.sizesRead.set(dim.key, size);
    return size;
  }

  private build<T>(stage: (builder: Builder) => T): T {
    const stem = `${this.current?.label ?? this.model.name}_batch`;
    const builder = new Builder(this.model, inferTypes, () => stem);
    const result = stage(builder);
    for (const node of builder.commit()) {
      node.name = this.names.fresh(`${stem}_${node.op.type}`);
      for (const outlet of node.outputs)
        outlet.name = outlet.id.slot === 0 ? node.name : `${node.name}_${outlet.id.slot}`;
    }
    return result;
  }
}
