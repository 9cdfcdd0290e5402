/** Finds the range that an input's values must keep to, because nodes use them as indices. */
import * as D from "../dims/index.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { captureSlot, isOp } from "../graph/op.ts";
import { ifDetermined } from "../ops/context.ts";
import { definitionOf } from "../ops/registry.ts";
import { DTYPES, isInteger } from "../tensor/dtype.ts";
import type { InnerGraphs } from "./inner-graphs.ts";

export interface IndexRange {
  readonly least: D.Dim;
  readonly below: D.Dim;
  /** Only some of the values are used so, such as one column. */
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
}

interface Findings {
  readonly ranges: IndexRange[];
  /** For each tensor of the graph that was reached. */
  readonly traces: ReadonlyMap<OutletId, Trace>;
}

/** The integer that every element of a small constant holds. */
function uniformInteger(graph: Model, outlet: OutletId): number | undefined {
  const { constant } = graph.fact(outlet);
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

/** The trace of a primitive node's outputs, if they hold the elements of this input. */
function traceThrough(graph: Model, node: Node, slot: number, trace: Trace): Trace | undefined {
  const { moves, reshape, view } = definitionOf(node.op) ?? {};
  if (isOp(node.op, "Add") || (isOp(node.op, "Sub") && slot === 0)) {
    const other = uniformInteger(graph, node.input(1 - slot));
    if (other === undefined) return undefined;
    return { ...trace, offset: trace.offset + (isOp(node.op, "Add") ? other : -other) };
  }
  if (moves === "all") return { ...trace, isMixed: true };
  if (slot !== 0) return undefined;
  if (isOp(node.op, "Cast", "CastLike")) return keepsIndices(graph, node) ? trace : undefined;
  if (reshape || isOp(node.op, "Identity") || (view && showsAll(graph, node))) return trace;
  return (view || moves?.includes(0)) && !trace.isMixed ? { ...trace, isPartial: true } : undefined;
}

const isWithin = (inner: IndexRange, outer: IndexRange) =>
  D.knownAtMost(inner.below, outer.below) && (outer.isPartial || !inner.isPartial);

/** The ranges that no other makes needless. Of two that are alike, the first stays. */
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

class Tracer {
  constructor(private readonly inner: InnerGraphs) {}

  /** Follows the tensors in `starts` through the nodes that the graph's outputs need. */
  follow(graph: Model, starts: Iterable<readonly [OutletId, Trace]>): Findings {
    const traces = new Map(starts);
    const ranges: IndexRange[] = [];
    for (const node of graph.order()) {
      if (!node.sources().some((source) => traces.has(source))) continue;
      const inputs = node.inputs.map((source) => source && traces.get(source));
      const captures = node.captures.map((source) => traces.get(source));
      ranges.push(...this.usesOf(graph, node, inputs), ...this.usesInBodies(graph, node, inputs, captures));
      const expansion = this.inner.expansion(graph, node);
      if (expansion) {
        const ports = expansion.inputs.map(({ outlet }) => outlet);
        const found = this.follow(expansion, pairs(ports, inputs));
        ranges.push(...found.ranges.map((range) => ({ ...range, node })));
        const produced = node.outputs.filter(({ name }) => name !== undefined).map(({ id }) => id);
        const results = expansion.outputs.map(({ outlet }) => found.traces.get(outlet));
        for (const [outlet, trace] of pairs(produced, results)) traces.set(outlet, trace);
      } else {
        const trace = inputs.map((own, slot) => own && traceThrough(graph, node, slot, own)).find(Boolean);
        if (trace) for (const { id } of node.outputs) traces.set(id, trace);
      }
    }
    return { ranges: strongest(ranges), traces };
  }

  private usesOf(graph: Model, node: Node, inputs: readonly (Trace | undefined)[]): IndexRange[] {
    return this.inner.indexInputs(graph, node).flatMap(({ slot, sizes }) => {
      const trace = inputs[slot];
      if (!trace || sizes.length === 0) return [];
      // Each place in a tuple indexes an axis of its own, so only the longest axis bounds them all.
      const size = D.max(...sizes);
      if (D.symbolsOf(size).some(({ kind }) => kind !== "input")) return [];
      const { offset, isPartial } = trace;
      return [{ least: D.sub(-offset, size), below: D.sub(size, offset), isPartial, node }];
    });
  }

  private usesInBodies(
    graph: Model,
    node: Node,
    inputs: readonly (Trace | undefined)[],
    captures: readonly (Trace | undefined)[],
  ): IndexRange[] {
    const usesIn = (body: Model) => {
      const captured = body.nodes.flatMap((inner) => {
        const slot = captureSlot(inner.op);
        return slot === undefined ? [] : pairs([inner.output()], [captures[slot]]);
      });
      // The last inputs of a loop or a scan are those of its body: a first state, or the slices of a tensor in turn.
      const count = Math.min(body.inputs.length, inputs.length) - (isOp(node.op, "Loop") ? 2 : 0);
      const ports = count > 0 && isOp(node.op, "Loop", "Scan") ? body.inputs.slice(-count) : [];
      const passed = pairs(
        ports.map(({ outlet }) => outlet),
        inputs.slice(-count),
      );
      return this.follow(body, [...captured, ...passed]).ranges;
    };
    return this.inner.certainBodies(graph, node).flatMap((alternatives) => sharedBy(alternatives.map(usesIn)));
  }
}

/** Each outlet with the trace at its place, where there is one. */
const pairs = (outlets: readonly OutletId[], traces: readonly (Trace | undefined)[]): [OutletId, Trace][] =>
  outlets.flatMap((outlet, place) => {
    const trace = traces[place];
    return trace ? [[outlet, trace]] : [];
  });

/** The strongest ranges that an input of an analysed model must keep to on every run. */
export function indexRanges(model: Model, input: OutletId, inner: InnerGraphs): IndexRange[] {
  return new Tracer(inner).follow(model, [[input, { offset: 0, isPartial: false, isMixed: false }]]).ranges;
}
