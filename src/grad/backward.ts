/** The builder that an op's gradient writes to. */
import type { Analysis } from "../analysis/analysis.ts";
import { Builder } from "../analysis/builder.ts";
import * as D from "../dims/index.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { isStructural } from "../graph/op.ts";
import { known } from "../ops/context.ts";
import type { Backward, Flow } from "../ops/definition.ts";
import { definitionOf } from "../ops/registry.ts";
import { range } from "../tensor/shape.ts";
import { Tensor } from "../tensor/tensor.ts";
import { restated } from "./opset.ts";
import { type Holder, writeSizes } from "./sizes.ts";

export class BackwardBuilder extends Builder implements Backward {
  /** The node being differentiated. */
  current?: { readonly node: Node; readonly flow: Flow };
  /** The nodes that `inline` has copied, in order. */
  readonly copies: Node[] = [];
  /** For each dim, the first tensor that has it. */
  private readonly holders = new Map<string, Holder>();

  constructor(model: Model, analysis: Analysis) {
    const prefix = `grad${model.nextId}`;
    super(
      model,
      (node, factOf) => analysis.update(node, factOf),
      () => prefix,
    );
    for (const node of model.order("all")) this.remember(node);
  }

  /** A composition is written in the newest opset, and a file can hold only one. */
  override copy(node: Node, inputs: readonly (OutletId | undefined)[], captures = node.captures): OutletId[] {
    const isKept = isStructural(node.op) || node.op.domain !== "";
    const form = isKept ? { op: node.op, inputs } : restated(this, node, inputs, known(this.model.opsets.get("")));
    const outputs = this.add(form.op, form.inputs, node.outputs.findLastIndex(({ name }) => name) + 1, captures);
    const twin = this.node(outputs[0].node);
    this.copies.push(twin);
    this.remember(twin);
    return outputs;
  }

  shape(x: OutletId): readonly D.Dim[] {
    return known(this.fact(x).shape);
  }

  sizes(dims: readonly D.Dim[]): OutletId {
    return writeSizes(this, dims, (dim) => this.holders.get(D.keyOf(dim)));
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

  /** Runs the op on the positions of the input's elements, from 1, and adds each gradient where its element was. */
  traced(slot: number): OutletId {
    const { node, flow } = known(this.current);
    const [x, moves] = [node.input(slot), definitionOf(node.op)?.moves ?? [0, 2]];
    const end = this.op("Add", [this.op("Size", [x]), 1]);
    const positions = this.reshape(this.op("Range", [1, end, 1]), this.shape(x));
    const inputs = node.inputs.map((input, other) => {
      if (other === slot) return positions;
      const isMoved = input && (moves === "all" || moves.includes(other));
      return isMoved ? this.op("Expand", [0, this.op("Shape", [input])]) : input;
    });
    const [sources] = this.add(node.op, inputs);
    const flat = (y: OutletId) => this.reshape(y, [D.product(this.shape(flow.outputs[0]))]);
    const zeros = this.op("Expand", [Tensor.scalar(0, known(this.fact(x).dtype)), this.op("Unsqueeze", [end, [0]])]);
    const sums = this.op("ScatterElements", [zeros, flat(sources), flat(flow.dy)], { reduction: "add" });
    return this.reshape(this.op("Slice", [sums, [1], [Number.MAX_SAFE_INTEGER]]), this.shape(x));
  }

  private remember(node: Node): void {
    for (const { id, name, fact } of node.outputs) {
      if (name === undefined || fact.kind !== "tensor") continue;
      for (const [axis, key] of (fact.shape ?? []).map(D.keyOf).entries()) {
        if (!this.holders.has(key)) this.holders.set(key, [id, axis]);
      }
    }
  }
}
