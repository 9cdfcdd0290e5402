/** Finds the range that an input's values must keep to, because nodes use them as indices. */
import * as D from "../dims/index.ts";
import type { InletId, OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { captureNodes, isOp } from "../graph/op.ts";
import { ifDetermined } from "../ops/context.ts";
import { definitionOf } from "../ops/registry.ts";
import { isRelabelling, movedInputs, movesInput } from "../ops/traits.ts";
import { DTYPES, isInteger } from "../tensor/dtype.ts";
import type { InnerGraphs } from "./inner-graphs.ts";

export interface IndexRange {
  readonly least: D.Dim;
  readonly below: D.Dim;
  /** Only some of the values, such as one column, are used as indices. */
  readonly isPartial: boolean;
  /** The node that indexes, or the call or composed op that holds it. */
  readonly node: Node;
}

/** How the elements of a tensor come from those of the input. */
interface Trace {
  /** What has been added to each. */
  readonly offset: number;
  /** Some of the input's elements may have been left out. */
  readonly isPartial: boolean;
  /** The tensor has elements from elsewhere too, so a part of it may hold none of the input's. */
  readonly isMixed: boolean;
  /** The input's elements all lie at this place along the last axis, as when tuples of indices are put together. */
  readonly column?: number;
}

interface Findings {
  readonly ranges: IndexRange[];
  /** For each tensor of the graph that was reached. */
  readonly traces: ReadonlyMap<OutletId, Trace>;
}

/** The integer that every element of a small constant holds. */
function uniformInteger(graph: Model, outlet: OutletId | undefined): number | undefined {
  const constant = outlet && graph.fact(outlet).constant;
  const value = constant?.size === 1 && constant.dtype !== "string" ? Number(constant.tensor().get()) : undefined;
  return Number.isSafeInteger(value) ? value : undefined;
}

/** Whether a cast keeps every value that could be an index. */
function keepsIndices(graph: Model, node: Node): boolean {
  const from = graph.fact(node.input()).dtype;
  const to = graph.fact(node.output()).dtype;
  if (!from || !to || to === "string") return false;
  return from === to || DTYPES[to].bits >= 32 || (isInteger(to) && DTYPES[to].bits > DTYPES[from].bits);
}

/** Whether a view shows each element of its input, as a Transpose or an Expand does, and a Slice does not. */
function showsAll(graph: Model, node: Node): boolean {
  const [before, after] = [node.input(), node.output()].map((outlet) => graph.fact(outlet).shape);
  if (!before || !after || node.outputs.length > 1) return false;
  const copies = ifDetermined(() => D.exactDiv(D.product(after), D.product(before)));
  return copies !== undefined && copies !== 0;
}

/** Whether each input of a node that joins tensors becomes one place along the last axis. */
function joinsColumns(graph: Model, node: Node): boolean {
  const widthOf = (outlet: OutletId | undefined) => outlet && graph.fact(outlet).shape?.at(-1);
  return widthOf(node.output()) === node.inputs.length && node.inputs.every((source) => widthOf(source) === 1);
}

/** The trace of a primitive node's outputs, if they hold the elements of this input. */
function traceThrough(graph: Model, node: Node, slot: number, trace: Trace): Trace | undefined {
  // Nothing is known of what a faulty node gives.
  if (!node.outputs[0]?.fact.kind) return undefined;
  if (isOp(node.op, "Add") || (isOp(node.op, "Sub") && slot === 0)) {
    const other = uniformInteger(graph, node.inputs[1 - slot]);
    if (other === undefined) return undefined;
    return { ...trace, offset: trace.offset + (isOp(node.op, "Add") ? other : -other) };
  }
  if (movedInputs(node.op) === "all") {
    return { ...trace, isMixed: true, column: joinsColumns(graph, node) ? slot : undefined };
  }
  if (slot !== 0) return undefined;
  if (isOp(node.op, "Cast", "CastLike")) return keepsIndices(graph, node) ? trace : undefined;
  if (isRelabelling(node.op) || (definitionOf(node.op)?.view && showsAll(graph, node))) {
    return { ...trace, column: undefined };
  }
  return movesInput(node.op, 0) && !trace.isMixed ? { ...trace, isPartial: true } : undefined;
}

const isWithin = (inner: IndexRange, outer: IndexRange) =>
  D.knownAtMost(inner.below, outer.below) && (outer.isPartial || !inner.isPartial);

/** Drops each range that another implies. Of two equal ranges, the first stays. */
function strongest(ranges: readonly IndexRange[]): IndexRange[] {
  let kept: IndexRange[] = [];
  for (const range of ranges) {
    if (!kept.some((other) => isWithin(other, range)))
      kept = [...kept.filter((other) => !isWithin(range, other)), range];
  }
  return kept;
}

/** What holds whichever of some branches runs: each range that every branch keeps to. */
const sharedBy = (branches: readonly IndexRange[][]): IndexRange[] =>
  branches.flat().filter((range) => branches.every((ranges) => ranges.some((own) => isWithin(own, range))));

/** The tensors of a body that hold what reaches its node at this inlet. */
function entriesOf(body: Model, node: Node, { slot, captured }: InletId): OutletId[] {
  if (captured) return captureNodes(body, slot).map((capture) => capture.output());
  // The last inputs of a Loop or a Scan are those of its body: a first state, or the slices of a tensor in turn.
  const isPassed = isOp(node.op, "Scan") || (isOp(node.op, "Loop") && slot >= 2);
  const port = isPassed ? body.inputs[slot + body.inputs.length - node.inputs.length] : undefined;
  return port ? [port.outlet] : [];
}

/** What there is to see inside a node. */
interface Inside {
  readonly indexInputs: ReturnType<InnerGraphs["indexInputs"]>;
  readonly bodies: readonly Model[][];
  readonly expansion?: Model;
}

/** Follows the values of inputs through an analysed model. One tracer serves all the inputs. */
export class IndexTracer {
  /** For each graph, the place in evaluation order of each node that the outputs need. */
  private readonly places = new Map<Model, ReadonlyMap<Node, number>>();
  private readonly insides = new Map<Node, Inside>();

  constructor(private readonly inner: InnerGraphs) {}

  /** The strongest ranges that an input must keep to on every run. */
  rangesOf(model: Model, input: OutletId): IndexRange[] {
    return this.follow(model, [input], { offset: 0, isPartial: false, isMixed: false }).ranges;
  }

  private follow(graph: Model, starts: readonly OutletId[], first: Trace): Findings {
    const places = this.places.get(graph) ?? new Map(graph.order().map((node, place) => [node, place]));
    this.places.set(graph, places);
    const traces = new Map(starts.map((outlet) => [outlet, first]));
    const reach = (outlet: OutletId, trace: Trace | undefined) => {
      if (trace && !traces.has(outlet)) traces.set(outlet, trace);
    };
    const found: { place: number; ranges: IndexRange[] }[] = [];
    // The loop also takes the entries that it adds.
    for (const [outlet, trace] of traces) {
      for (const inlet of graph.outlet(outlet).successors) {
        const node = graph.node(inlet.node);
        const place = places.get(node);
        if (place !== undefined) found.push({ place, ranges: this.enter(graph, node, inlet, trace, reach) });
      }
    }
    return { ranges: strongest(found.sort((a, b) => a.place - b.place).flatMap(({ ranges }) => ranges)), traces };
  }

  /** The ranges that a node needs of what arrives at one inlet. `reach` is told of the outputs that hand it on. */
  private enter(
    graph: Model,
    node: Node,
    inlet: InletId,
    trace: Trace,
    reach: (outlet: OutletId, trace: Trace | undefined) => void,
  ): IndexRange[] {
    const { indexInputs, bodies, expansion } = this.insideOf(graph, node);
    const inBodies = bodies.flatMap((alternatives) =>
      sharedBy(alternatives.map((body) => this.follow(body, entriesOf(body, node, inlet), trace).ranges)),
    );
    if (inlet.captured) return inBodies;
    const port = expansion?.inputs[inlet.slot];
    if (expansion && port) {
      const { ranges, traces } = this.follow(expansion, [port.outlet], trace);
      const produced = node.outputs.filter(({ name }) => name !== undefined);
      for (const [index, { outlet }] of expansion.outputs.entries()) reach(produced[index].id, traces.get(outlet));
      return ranges.map((range) => ({ ...range, node }));
    }
    const onwards = traceThrough(graph, node, inlet.slot, trace);
    if (onwards) for (const { id } of node.outputs) reach(id, onwards);
    const own = indexInputs.flatMap(({ slot, sizes }) => (slot === inlet.slot ? rangeFor(node, sizes, trace) : []));
    return [...own, ...inBodies];
  }

  private insideOf(graph: Model, node: Node): Inside {
    const inside = this.insides.get(node) ?? {
      indexInputs: this.inner.indexInputs(graph, node),
      bodies: this.inner.certainBodies(graph, node),
      expansion: this.inner.expansion(graph, node),
    };
    this.insides.set(node, inside);
    return inside;
  }
}

/** The range of indices into axes of these sizes, if the inputs' sizes settle it. */
function rangeFor(node: Node, sizes: readonly D.Dim[], { offset, isPartial, column }: Trace): IndexRange[] {
  if (sizes.length === 0 || sizes.flatMap(D.symbolsOf).some(({ kind }) => kind !== "input")) return [];
  // Each place in a tuple indexes an axis of its own. Where the place is not known, only the longest axis is a bound.
  const size = sizes[column ?? -1] ?? D.max(...sizes);
  return [{ least: D.sub(-offset + 0, size), below: D.sub(size, offset), isPartial, node }];
}
