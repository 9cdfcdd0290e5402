/** Chooses where a result is written, so that what reads it need not copy it. */
import { contextOf } from "../analysis/node-context.ts";
import * as D from "../dims/index.ts";
import type { InletId, OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { isOp, isStructural } from "../graph/op.ts";
import { ifDetermined, known } from "../ops/context.ts";
import { concatAxis } from "../ops/layout/joins.ts";
import { padsOf } from "../ops/layout/pad.ts";
import { permOf } from "../ops/layout/views.ts";
import { definitionOf } from "../ops/registry.ts";
import type { PlanBuffer, View } from "../plan/buffers.ts";
import { range, sameShape, sizeOf } from "../tensor/shape.ts";
import { readersOf } from "./fuse/groups.ts";
import { paddedInputOf } from "./ops/window/windows.ts";
import type { PlanBuilder } from "./plan-builder.ts";
import type { NodeRoles } from "./survey.ts";

/** The shortest run of elements that is worth a write of its own. */
const MIN_RUN = 256;
/** A low guess at a symbolic extent. */
const LEAST_TYPICAL = 16;

/** Allocates an outlet's memory. `order` is the preferred order of its axes, from outermost to innermost. */
export type PlaceOutlet = (outlet: OutletId, order?: readonly number[]) => View;

interface Parts {
  readonly axis: number;
  readonly starts: readonly D.Dim[];
}

export class Placement {
  private readonly ready = new Set<Node>();
  private readonly parts = new Map<Node, Parts>();
  /** For each buffer that holds an image and room for its padding, the view of all of it. */
  private readonly rooms = new Map<PlanBuffer, View>();
  private readonly placed = new Map<OutletId, View>();

  constructor(
    private readonly model: Model,
    private readonly roles: NodeRoles,
    private readonly plan: PlanBuilder,
    /** Whether kernels will run a node, and its output's size is known by now. */
    private readonly isReadyNow: (node: Node) => boolean,
  ) {}

  /**
   * A positive answer is cached: it cannot change, and each input of a node asks a question that looks at all the
   * inputs.
   */
  private isReady(node: Node): boolean {
    if (!this.ready.has(node) && this.isReadyNow(node)) this.ready.add(node);
    return this.ready.has(node);
  }

  /** Memory for an outlet. An input of a Concat gets its part of the Concat's output. */
  readonly place = (outlet: OutletId, order?: readonly number[], depth = 0): View => {
    const view = this.placed.get(outlet) ?? this.choose(outlet, order, depth);
    this.placed.set(outlet, view);
    return view;
  };

  /** Settles an outlet's memory beforehand. */
  reserve(outlet: OutletId, view: View): void {
    this.placed.set(outlet, view);
  }

  /** A buffer for the outlet that is not part of any other. */
  readonly apart: PlaceOutlet = (outlet, order) => {
    const { model } = this;
    const { dtype, shape } = model.fact(outlet);
    const isInput = isStructural(model.node(outlet.node).op, "Input");
    const inRun = isInput ? "input" : model.isOutput(outlet) ? "output" : "temporary";
    const role = this.plan.isAtLoad ? "constant" : inRun;
    return this.plan.allocate(known(dtype), known(shape), { order, role });
  };

  roomAround({ buffer }: View): View | undefined {
    return this.rooms.get(buffer);
  }

  /**
   * Memory for an upload. An input of a Concat is uploaded straight into the Concat's output if it forms long runs
   * there.
   */
  placeUpload(outlet: OutletId): View {
    const { successors } = this.model.outlet(outlet);
    if (!successors.some((inlet) => isOp(this.model.node(inlet.node).op, "Concat"))) return this.apart(outlet);
    const place = this.place(outlet);
    const { shape, strides } = place;
    const dense = D.denseLayout(shape).strides;
    const run = shape.slice(
      1 + strides.findLastIndex((stride, axis) => shape[axis] !== 1 && !D.equals(stride, dense[axis])),
    );
    const isLong = sizeOf(run.map((extent) => (typeof extent === "number" ? extent : LEAST_TYPICAL))) >= MIN_RUN;
    return isLong || D.isDense(place) ? place : this.apart(outlet);
  }

  private choose(outlet: OutletId, order: readonly number[] | undefined, depth: number): View {
    const { model } = this;
    const { fact, successors } = model.outlet(outlet);
    const shape = known(fact.shape);
    const readers = successors.filter((inlet) => this.isReady(model.node(inlet.node)));
    const joined = depth < 4 ? readers.find((inlet) => isOp(model.node(inlet.node).op, "Concat")) : undefined;
    if (joined) {
      const concat = model.node(joined.node);
      const { axis, starts } = this.partsOf(concat);
      const start = starts[joined.slot];
      return { ...D.sliceLayout(this.place(concat.output(), order, depth + 1), axis, start, shape[axis]), shape };
    }
    const reader = readers.length === 1 ? model.node(readers[0].node) : undefined;
    const within =
      this.withinLongerConcat(outlet, order, depth) ??
      this.withinPad(outlet, order, readers) ??
      (reader && this.withinPadding(outlet, order, reader));
    if (within) return within;
    // A Transpose that keeps the innermost axis costs nothing if its output, and not its input, is the row-major one.
    // Elementwise readers take any order.
    const [choosy, ...others] = readers
      .map(({ node }) => model.node(node))
      .filter(({ op }) => !definitionOf(op)?.formula);
    const isTurned = choosy && others.length === 0 && isOp(choosy.op, "Transpose");
    const perm = isTurned ? permOf(contextOf(model, choosy)) : undefined;
    // Likewise, an output of the model is downloaded without a copy if it is row-major.
    const wanted = model.isOutput(outlet) ? range(shape.length) : perm;
    const suits = wanted && wanted.at(-1) === (order?.at(-1) ?? shape.length - 1);
    return this.apart(outlet, suits ? wanted : order);
  }

  /** Where each input of a Concat starts. It is worked out once, as every input asks. */
  private partsOf(concat: Node): Parts {
    const found = this.parts.get(concat);
    if (found) return found;
    const op = contextOf(this.model, concat);
    const axis = concatAxis(op);
    const starts: D.Dim[] = [0];
    for (const slot of range(op.inputCount - 1)) starts.push(D.add(starts[slot], op.shape(slot)[axis]));
    this.parts.set(concat, { axis, starts });
    return { axis, starts };
  }

  /** A channels-last image that only a convolution reads is written between the margins that this needs. */
  private withinPadding(outlet: OutletId, order: readonly number[] | undefined, reader: Node): View | undefined {
    const { model } = this;
    const isImage = isOp(reader.op, "Conv", "ConvInteger") && reader.input() === outlet && !model.isOutput(outlet);
    if (!isImage || !order || !sameShape(order, this.plan.capabilities.imageOrder(order.length))) return undefined;
    if (readersOf(model, this.roles, outlet).length > 1) return undefined;
    const shape = known(reader.outputs[0].fact.shape);
    const padded = ifDetermined(() => paddedInputOf(this.plan, contextOf(model, reader), shape));
    if (padded) this.rooms.set(padded.room.buffer, padded.room);
    return padded?.image;
  }

  /** The input of a Pad that crops nothing is written in its place within the Pad's output. */
  private withinPad(
    outlet: OutletId,
    order: readonly number[] | undefined,
    readers: readonly InletId[],
  ): View | undefined {
    const { model } = this;
    const inlet = readers.find(({ node, slot }) => slot === 0 && isOp(model.node(node).op, "Pad"));
    const pad = inlet && model.node(inlet.node);
    if (!pad || !order || model.isOutput(outlet) || model.isOutput(pad.output())) return undefined;
    const pads = ifDetermined(() => padsOf(contextOf(model, pad)));
    const onlyAdds =
      pads && [...pads.before, ...pads.after].every((amount) => typeof amount === "number" && amount >= 0);
    if (!onlyAdds || this.placed.has(pad.output())) return undefined;
    const whole = this.apart(pad.output(), order);
    this.placed.set(pad.output(), whole);
    const shape = known(model.fact(outlet).shape);
    return shape.reduce<View>((view, extent, axis) => D.sliceLayout(view, axis, pads.before[axis], extent), whole);
  }

  /** `concat(a, b)` needs no copy where `concat(a, b, c)` exists, as in a DenseNet: it is a view of its start. */
  private withinLongerConcat(outlet: OutletId, order: readonly number[] | undefined, depth: number): View | undefined {
    const { model } = this;
    const own = model.node(outlet.node);
    if (!isOp(own.op, "Concat") || model.isOutput(outlet)) return undefined;
    const axis = concatAxis(contextOf(model, own));
    const continues = (other: Node) =>
      isOp(other.op, "Concat") &&
      other.inputs.length > own.inputs.length &&
      own.inputs.every((input, slot) => other.inputs[slot] === input) &&
      this.isReady(other) &&
      concatAxis(contextOf(model, other)) === axis;
    const others = model.outlet(own.input()).successors.map((inlet) => model.node(inlet.node));
    const [longest] = others.filter(continues).sort((a, b) => b.inputs.length - a.inputs.length);
    if (!longest) return undefined;
    const shape = known(model.fact(outlet).shape);
    return { ...D.sliceLayout(this.place(longest.output(), order, depth + 1), axis, 0, shape[axis]), shape };
  }
}
