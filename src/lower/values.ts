/** Keeps track of where each value lives while a graph is lowered, and of the calls so far. */
import * as D from "../dims/index.ts";
import { present } from "../errors.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { opName } from "../graph/op.ts";
import { isKnownAtLoad, type View } from "../plan/buffers.ts";
import { distinct, type Guard } from "../plan/guards.ts";
import {
  type HostCall,
  isMeasured,
  type KernelCall,
  type KnownCall,
  type NodeCall,
  type Origin,
  type Room,
  type Segment,
  type SymbolSource,
  type ValueId,
} from "../plan/plan.ts";
import type { Cache } from "./caches.ts";
import { graphOfNode } from "./node-graph.ts";
import type { Placement } from "./placement.ts";
import { NO_KERNEL, type PlanBuilder } from "./plan-builder.ts";
import { revealedBy } from "./revealed-symbols.ts";
import { isNumeric, type SymbolOrigin } from "./survey.ts";

export const originOf = (node: Node): Origin => ({ name: node.label, op: opName(node.op), described: String(node) });

interface OpenSegment {
  readonly binds: SymbolSource[];
  readonly guards: Guard[];
  readonly calls: (KernelCall | HostCall)[];
  room?: Room;
}

interface HostValue {
  readonly id: ValueId;
  readonly dependsOnSizesOnly: boolean;
}

export class ValueTracker {
  private readonly open: OpenSegment[] = [];
  /** For each symbol that has a value, by its key: the segment that binds it. */
  private readonly bound = new Map<string, number>();
  /** For each host value: the segment that makes it. An input has -1. */
  private readonly births: number[] = [];
  private readonly views = new Map<OutletId, View>();
  private readonly hostValues = new Map<OutletId, HostValue>();

  constructor(
    private readonly model: Model,
    private readonly plan: PlanBuilder,
    private readonly placement: Placement,
    binds: readonly SymbolOrigin[],
    /** For a body that is lowered into the plan of the graph around it: the keys of the symbols that are bound there. */
    outer: Iterable<string> = [],
  ) {
    for (const key of outer) this.bound.set(key, 0);
    for (const { outlet } of model.inputs) this.addHostValue(outlet, false);
    this.open.push({ binds: [], guards: [], calls: [] });
    this.bindAxes(binds);
  }

  get segments(): Segment<KernelCall>[] {
    return this.open.map((segment) => ({ ...segment, guards: distinct(segment.guards) }));
  }

  private get segment(): OpenSegment {
    return this.open[this.open.length - 1];
  }

  /** Gives these symbols their values. That starts a segment, if the current one makes a tensor that they are read off. */
  bind(sources: readonly SymbolSource[]): void {
    const isTooEarly = (source: SymbolSource) =>
      isMeasured(source) && this.births[source.value] === this.open.length - 1;
    if (sources.some(isTooEarly)) this.open.push({ binds: [], guards: [], calls: [] });
    for (const source of sources) {
      this.segment.binds.push(source);
      this.bound.set(present(D.asSymbol(source.symbol)).key, this.open.length - 1);
    }
  }

  /** Starts a segment that may run more than once, for the calls that `add` makes. It gives the rest of their `Room`. */
  withRoom(scale: D.Dim, add: () => Omit<Room, "scale">): ValueId {
    this.open.push({ binds: [], guards: [], calls: [] });
    this.bound.set(present(D.asSymbol(scale)).key, this.open.length - 1);
    const room = { scale, ...add() };
    this.segment.room = room;
    return room.used;
  }

  /** Reads the symbols that have no value yet from the shapes of values on the host. */
  bindAxes(symbols: readonly SymbolOrigin[]): void {
    const open = symbols.filter(({ symbol }) => !this.areBound([symbol]));
    const sources = open.flatMap(({ symbol, outlet, axis }): SymbolSource[] => {
      const value = this.onHost(outlet);
      const dim = present(this.model.fact(outlet).shape)[axis];
      if (D.asSymbol(dim)) return [{ symbol, value, axis }];
      const size = D.fresh("data");
      const { valueAt } = present(revealedBy(dim, (key) => key !== D.asSymbol(symbol)?.key));
      return [
        { symbol: size, value, axis },
        { symbol, equals: valueAt(size) },
      ];
    });
    this.bind(sources);
  }

  /** Each guard is checked as soon as its symbols have values, since an earlier call may write into its node's output. */
  guard(guards: readonly Guard[]): void {
    for (const guard of guards) {
      const symbols = [guard.left, guard.right].flatMap(D.symbolsOf);
      const segment = symbols.reduce((latest, { key }) => Math.max(latest, present(this.bound.get(key))), 0);
      this.open[segment].guards.push(guard);
    }
  }

  /** The keys of the symbols that have values by now. */
  get boundSymbols(): Set<string> {
    return new Set(this.bound.keys());
  }

  /** Whether a value is a tensor of numbers whose size is known by now. */
  readonly fitsBuffer = (outlet: OutletId): boolean => {
    const fact = this.model.fact(outlet);
    return isNumeric(fact) && fact.shape !== undefined && this.areBound(fact.shape);
  };

  /** Whether the symbol with this key has a value by now. */
  isBound(key: string): boolean {
    return this.bound.has(key);
  }

  /** Whether these dims have values by now. */
  areBound(dims: readonly D.Dim[]): boolean {
    return dims.every((dim) => D.symbolsOf(dim).every(({ key }) => this.bound.has(key)));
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

  /** Uploads the past of a cache. This must come before any other call. */
  openCache(cache: Cache): void {
    const { input, concat, past, growth, capacity } = cache;
    const view = { ...past, dtype: present(this.model.fact(input).dtype) };
    this.bound.set(present(D.asSymbol(capacity.symbol)).key, 0);
    this.segment.calls.push({ kind: "upload", value: this.onHost(input), view, cache: growth });
    this.views.set(concat.input(), past);
    this.placement.reserve(concat.output(), cache.present);
  }

  /** Gives the host the present of a cache, after every other call. An interpreted Concat has left it there already. */
  closeCache(cache: Cache): ValueId {
    const { concat, output, growth } = cache;
    if (this.views.get(concat.output())?.buffer !== cache.present.buffer) return this.onHost(output);
    const value = this.newHostValue();
    const view = { ...cache.present, dtype: present(this.model.fact(output).dtype) };
    this.segment.calls.push({ kind: "download", value, view, cache: growth });
    return value;
  }

  /** Writes numbers that follow from the sizes into a view that is no value of the graph. */
  fill(view: View, contents: KnownCall["contents"]): void {
    const value = this.newHostValue();
    const { dtype, shape } = view;
    this.segment.calls.push({ kind: "known", value, dtype, shape, contents }, { kind: "upload", value, view });
  }

  /** A key for one of a node's `random` calls. */
  randomKey(node: Node): View {
    const value = this.newHostValue();
    const view = this.plan.allocate("int32", [2]);
    this.segment.calls.push({ kind: "key", nodes: [originOf(node)], value }, { kind: "upload", value, view });
    return view;
  }

  /** Downloads a row-major view that is no value of the graph. */
  download(view: View): ValueId {
    const value = this.newHostValue();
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
      ...(reason?.startsWith(NO_KERNEL) && { lacksKernel: true }),
      bodies,
    });
  }

  private newHostValue(): ValueId {
    return this.births.push(this.open.length - 1) - 1;
  }

  private addHostValue(outlet: OutletId, dependsOnSizesOnly: boolean): ValueId {
    const id = this.newHostValue();
    this.hostValues.set(outlet, { id, dependsOnSizesOnly });
    return id;
  }
}
