/** The builder that an op's gradient writes to. */

import { restate } from "../../passes/upgrade/restate.ts";
import { type Analysis, applicationOf } from "../analysis/analysis.ts";
import { Builder } from "../analysis/builder.ts";
import * as D from "../dims/index.ts";
import { present } from "../errors.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { isOp, isStructural, type Op } from "../graph/op.ts";
import { known, OpContext } from "../ops/context.ts";
import type { Backward, WithGradient } from "../ops/definition.ts";
import { permOf } from "../ops/layout/views.ts";
import { createOp } from "../ops/registry.ts";
import { writeSizes } from "../ops/write-sizes.ts";
import { range, sameShape } from "../tensor/shape.ts";
import { Tensor } from "../tensor/tensor.ts";

type TensorAxis = readonly [tensor: OutletId, axis: number];

export class BackwardBuilder extends Builder implements Backward {
  /** The node being differentiated. */
  current?: Node;
  /** The nodes that `inline` has copied, in order. */
  readonly copies: Node[] = [];
  private readonly added: Node[] = [];
  /** For each dim, the first tensor that has it. */
  private readonly axesByDim = new Map<string, TensorAxis>();
  /** By gradient, what `shareInnerProducts` has been told. */
  private readonly sharedProducts = new Map<OutletId, { readonly x: OutletId; readonly from: WithGradient }>();

  constructor(model: Model, analysis: Analysis) {
    const prefix = `grad${model.nextId}`;
    super(
      model,
      (node, factOf) => analysis.update(node, factOf),
      () => prefix,
    );
    for (const node of model.order("all")) this.remember(node);
  }

  override add(
    op: Op,
    inputs: readonly (OutletId | undefined)[],
    outputCount?: number,
    captures?: readonly OutletId[],
  ): OutletId[] {
    const outputs = super.add(op, inputs, outputCount, captures);
    this.added.push(this.node(outputs[0].node));
    return outputs;
  }

  /** A composition is written in the newest opset, and a file can hold only one. */
  override copy(node: Node, inputs: readonly (OutletId | undefined)[], captures = node.captures): OutletId[] {
    const { domain, version } = node.op;
    if (!isStructural(node.op) && !this.model.opsets.has(domain)) this.model.opsets.set(domain, version);
    const isKept = isStructural(node.op) || domain !== "";
    const target = isKept ? version : present(this.model.opsets.get(""));
    const op = isKept ? node.op : createOp({ ...node.op, version: target });
    const first = this.added.length;
    const count = node.outputs.findLastIndex(({ name }) => name) + 1;
    const outputs = restate(node, this, target, inputs) ?? this.add(op, inputs, count, captures);
    for (const twin of this.added.slice(first)) {
      this.copies.push(twin);
      this.remember(twin);
    }
    return [...outputs];
  }

  shape(x: OutletId): readonly D.Dim[] {
    return known(this.fact(x).shape);
  }

  sizes(dims: readonly D.Dim[]): OutletId {
    return writeSizes(this, dims, (dim) => {
      const found = this.axesByDim.get(D.keyOf(dim));
      if (!found) return undefined;
      const [tensor, axis] = found;
      return this.op("Shape", [tensor], { start: axis, end: axis + 1 });
    });
  }

  reshape(x: OutletId, shape: readonly D.Dim[]): OutletId {
    const from = this.fact(x).shape;
    return from && D.sameDims(from, shape) ? x : this.op("Reshape", [x, this.sizes(shape)], { allowzero: 1 });
  }

  filled(like: OutletId, value: number): OutletId {
    return this.op("Expand", [Tensor.scalar(value, known(this.fact(like).dtype)), this.op("Shape", [like])]);
  }

  sumTo(dy: OutletId, shape: readonly D.Dim[]): OutletId {
    const from = this.shape(dy);
    const target = from.map((_, axis) => shape[axis + shape.length - from.length] ?? 1);
    const differing = range(from.length).filter((axis) => !D.equals(from[axis], target[axis]));
    const axes = differing.filter((axis) => target[axis] === 1);
    let sum = axes.length > 0 ? this.op("ReduceSum", [dy], { axes }) : dy;
    for (const axis of differing) {
      const size = target[axis];
      if (size === 1 || D.knownDifferent(size, 1)) continue;
      // Only the run tells whether this axis was broadcast. The total goes first, and is taken if the size is 1.
      const both = this.op("Concat", [this.op("ReduceSum", [sum], { axes: [axis] }), sum], { axis });
      const start = D.sub(1, D.isEqual(size, 1));
      sum = this.op("Slice", [both, this.sizes([start]), this.sizes([D.add(start, size)]), [axis]]);
    }
    return this.reshape(sum, shape);
  }

  /** Broadcasts `x` to the shape of `like`, whose dims it then has. */
  shapedLike(x: OutletId, like: OutletId): OutletId {
    const from = this.fact(x).shape;
    const to = this.fact(like).shape;
    if (from && to && D.sameDims(from, to)) return x;
    const expanded = this.op("Expand", [x, this.op("Shape", [like])]);
    return to ? this.reshape(expanded, to) : expanded;
  }

  isTransposed(x: OutletId): boolean {
    const node = this.node(x.node);
    const applied = isOp(node.op, "Transpose") && applicationOf(node, (outlet) => this.fact(outlet));
    return applied ? permOf(new OpContext(applied)).at(-1) !== this.shape(x).length - 1 : false;
  }

  innerProducts(x: OutletId, dx: OutletId, axes: readonly number[]): OutletId {
    const shared = this.sharedProducts.get(dx);
    const isShared = shared?.x === x && sameShape(axes, [this.shape(x).length - 1]);
    return this.op("ReduceSum", [this.op("Mul", isShared ? shared.from : [dx, x]), axes]);
  }

  shareInnerProducts([x, dx]: WithGradient, from: WithGradient): void {
    this.sharedProducts.set(dx, { x, from });
  }

  again(inputs: readonly (OutletId | undefined)[]): OutletId {
    return this.add(present(this.current).op, inputs)[0];
  }

  private remember(node: Node): void {
    for (const { id, name, fact } of node.outputs) {
      if (name === undefined || fact.kind !== "tensor") continue;
      for (const [axis, key] of (fact.shape ?? []).map(D.keyOf).entries()) {
        if (!this.axesByDim.has(key)) this.axesByDim.set(key, [id, axis]);
      }
    }
  }
}
