/** Keeps track of where each value lives while a graph is lowered, and of the calls so far. */
import * as D from "../dims/index.ts";
import { present } from "../errors.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { opName } from "../graph/op.ts";
import { isKnownAtLoad, type View } from "../plan/buffers.ts";
import { distinct, type Guard, isBoundBy } from "../plan/guards.ts";
import type { HostCall, KernelCall, NodeCall, Origin, Segment, SymbolSource, ValueId } from "../plan/plan.ts";
import { graphOfNode } from "./node-graph.ts";
import type { Placement } from "./placement.ts";
import type { PlanBuilder } from "./plan-builder.ts";
import type { SymbolOrigin } from "./survey.ts";

const originOf = (node: Node): Origin => ({ name: node.label, op: opName(node.op), described: String(node) });

interface OpenSegment {
  readonly binds: readonly SymbolSource[];
  readonly guards: Guard[];
  readonly calls: (KernelCall | HostCall)[];
}

interface HostValue {
  readonly id: ValueId;
  readonly dependsOnSizesOnly: boolean;
}

export class ValueTracker {
  private readonly open: OpenSegment[] = [];
  private readonly bound = new Set<string>();
  private readonly views = new Map<OutletId, View>();
  private readonly hostValues = new Map<OutletId, HostValue>();

  constructor(
    private readonly model: Model,
    private readonly plan: PlanBuilder,
    private readonly placement: Placement,
    binds: readonly SymbolOrigin[],
  ) {
    for (const { outlet } of model.inputs) this.addHostValue(outlet, false);
    this.beginSegment(binds);
  }

  get segments(): Segment<KernelCall>[] {
    return this.open.map((segment) => ({ ...segment, guards: distinct(segment.guards) }));
  }

  private get segment(): OpenSegment {
    return this.open[this.open.length - 1];
  }

  /** Starts a segment, which first reads the values of these symbols from the shapes of values on the host. */
  beginSegment(symbols: readonly SymbolOrigin[]): void {
    const binds = symbols.map(({ symbol, outlet, axis }) => ({ symbol, value: this.onHost(outlet), axis }));
    this.open.push({ binds, guards: [], calls: [] });
    for (const { key } of symbols.flatMap(({ symbol }) => D.symbolsOf(symbol))) this.bound.add(key);
  }

  guard(guards: readonly Guard[]): void {
    for (const guard of guards) this.segment.guards.push(guard);
  }

  /** Whether these dims have values by now. */
  areBound(dims: readonly D.Dim[]): boolean {
    return dims.every((dim) => isBoundBy(this.bound, dim));
  }

  /** Adds the calls that have been made for these nodes. */
  flush(nodes: readonly Node[]): void {
    for (const call of this.plan.takeCalls(nodes.map(originOf))) this.segment.calls.push(call);
  }

  define(outlet: OutletId, view: View): void {
    this.views.set(outlet, view);
  }

  isKnownAtLoad(outlet: OutletId): boolean {
    const view = this.views.get(outlet);
    return view ? isKnownAtLoad(view) : this.model.fact(outlet).constant !== undefined;
  }

  /** A value in a buffer. It is uploaded if need be. */
  view(outlet: OutletId): View {
    const placed = this.views.get(outlet);
    if (placed) return placed;
    const { constant } = this.model.fact(outlet);
    const view = constant ? this.plan.viewOf(constant) : this.placement.placeUpload(outlet);
    if (!constant) this.segment.calls.push({ kind: "upload", value: this.onHost(outlet), view });
    this.views.set(outlet, view);
    return view;
  }

  /** A value as the interpreter or the caller needs it. It is downloaded if need be. */
  onHost(outlet: OutletId): ValueId {
    const known = this.hostValues.get(outlet);
    if (known) return known.id;
    const { dtype, shape, constant, values } = this.model.fact(outlet);
    const source = constant ? undefined : this.views.get(outlet);
    const value = this.addHostValue(outlet, !source || isKnownAtLoad(source));
    if (!source) {
      const contents = present(constant ?? values);
      this.segment.calls.push({ kind: "known", value, dtype: present(dtype), shape: present(shape), contents });
      return value;
    }
    const role = this.model.isOutput(outlet) ? "output" : "temporary";
    const view = D.isDense(source) ? source : this.plan.allocate(source.dtype, source.shape, { role });
    if (view !== source) this.plan.copy(source, view);
    this.flush([this.model.node(outlet.node)]);
    this.segment.calls.push({ kind: "download", value, view });
    return value;
  }

  /** Leaves a node to the interpreter. */
  interpret(node: Node, { kind, reason, bodies }: Pick<NodeCall, "kind" | "reason" | "bodies">): void {
    const inputs = [...node.inputs, ...node.captures].map((source) => source && this.onHost(source));
    const dependsOnSizesOnly =
      node.op.deterministic && node.sources().every((source) => this.hostValues.get(source)?.dependsOnSizesOnly);
    const outputs = node.outputs.map(({ id }) => this.addHostValue(id, dependsOnSizesOnly));
    const graph = graphOfNode(this.model, node);
    this.segment.calls.push({
      kind,
      nodes: [originOf(node)],
      graph,
      inputs,
      outputs,
      dependsOnSizesOnly,
      reason,
      bodies,
    });
  }

  private addHostValue(outlet: OutletId, dependsOnSizesOnly: boolean): ValueId {
    const id = this.hostValues.size;
    this.hostValues.set(outlet, { id, dependsOnSizesOnly });
    return id;
  }
}
