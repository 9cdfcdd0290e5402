/** Keeps track of where each value lives while a graph is lowered, and of the steps so far. */
import * as D from "../dims/index.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { opName } from "../graph/op.ts";
import type { Interpreter } from "../interpreter/interpreter.ts";
import { copy, type View } from "../backends/cpu/index.ts";
import type { Value } from "../tensor/value.ts";
import type { Machine } from "../runtime/machine.ts";
import { isBoundBy } from "../runtime/sizes.ts";
import type { Segment, Step, SymbolSource } from "../runtime/steps.ts";
import { isFixed } from "./lowering.ts";
import type { Placement } from "./placement.ts";

const originOf = (node: Node) => ({ name: node.label, op: opName(node.op), described: String(node) });

export class Values {
  readonly segments: Segment[] = [];
  private readonly bound = new Set<string>();
  private readonly views = new Map<OutletId, View>();
  /** Values outside the arena, and whether each depends on the sizes alone. */
  private readonly outside = new Map<OutletId, boolean>();

  constructor(
    private readonly model: Model,
    private readonly machine: Machine,
    private readonly interpreter: Interpreter,
    private readonly placement: Placement,
    binds: readonly SymbolSource[],
  ) {
    for (const { outlet } of model.inputs) this.outside.set(outlet, false);
    this.beginSegment(binds);
  }

  get segment(): Segment {
    return this.segments[this.segments.length - 1];
  }

  beginSegment(binds: readonly SymbolSource[]): void {
    this.segments.push({ binds, guards: [], steps: [] });
    for (const { symbol } of binds) this.bound.add(symbol);
  }

  /** Whether these dims have values by now. */
  areBound(dims: readonly D.Dim[]): boolean {
    return dims.every((dim) => isBoundBy(this.bound, dim));
  }

  /** Makes steps of the launches that were scheduled for these nodes. */
  flush(nodes: readonly Node[]): void {
    for (const launch of this.machine.takeLaunches()) this.add({ kind: "launch", launch, nodes: nodes.map(originOf) });
  }

  define(outlet: OutletId, view: View): void {
    this.views.set(outlet, view);
  }

  /** Whether a kernel can read a value at load. */
  isFixed(outlet: OutletId): boolean {
    const view = this.views.get(outlet);
    return view ? isFixed(view) : this.model.fact(outlet).constant !== undefined;
  }

  /** A value in the device's memory. */
  view(outlet: OutletId): View {
    const placed = this.views.get(outlet);
    if (placed) return placed;
    const { constant } = this.model.fact(outlet);
    const view = constant ? this.machine.viewOf(constant) : this.placement.placeUpload(outlet);
    if (!constant) {
      this.bringOut(outlet);
      this.add({ kind: "upload", outlet, view });
    }
    this.views.set(outlet, view);
    return view;
  }

  /** Sees to it that a value is there for the interpreter or the caller. */
  bringOut(outlet: OutletId): void {
    if (this.outside.has(outlet)) return;
    const source = this.model.fact(outlet).constant ? undefined : this.views.get(outlet);
    this.outside.set(outlet, !source || isFixed(source));
    if (!source) {
      this.add({ kind: "known", outlet, fact: this.model.fact(outlet) });
      return;
    }
    const view = D.isDense(source) ? source : this.machine.schedule.allocate(source.dtype, source.shape);
    if (view !== source) copy(this.machine.schedule, source, view);
    this.flush([this.model.node(outlet.node)]);
    this.add({ kind: "download", outlet, view });
  }

  interpret(node: Node): void {
    const sources = node.sources();
    for (const source of sources) this.bringOut(source);
    const fixed = node.op.deterministic && sources.every((source) => this.outside.get(source));
    const { model, interpreter } = this;
    const count = node.inputs.length;
    this.add({
      kind: "interpret",
      nodes: [originOf(node)],
      inputs: [...node.inputs, ...node.captures],
      outputs: node.outputs.map(({ id }) => id),
      fixed,
      run: (values) => interpreter.runNode(model, node, values.slice(0, count), values.slice(count) as Value[]),
    });
    for (const { id } of node.outputs) this.outside.set(id, fixed);
  }

  private add(step: Step): void {
    this.segment.steps.push(step);
  }
}
