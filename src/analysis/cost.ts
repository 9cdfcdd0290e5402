/** What an analysed model costs to run as it is written, without fusion: arithmetic, and memory for activations. */
import * as D from "../dims/index.ts";
import { TgcError } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { allGraphs, bodiesOf, isOp, isStructural, storedValue } from "../graph/op.ts";
import { formulaOf, isPrimitive } from "../ops/apply.ts";
import { InferContext, ifDetermined, known } from "../ops/context.ts";
import type { Definition } from "../ops/definition.ts";
import { definitionOf } from "../ops/registry.ts";
import { DTYPES, isFloat, isInteger } from "../tensor/dtype.ts";
import { partsOf } from "../tensor/formula.ts";
import { Analysis, analyse, applicationOf } from "./analysis.ts";
import { inputFacts, setSymbols } from "./inputs.ts";
import { TRUSTED } from "./premises.ts";

/** A count in terms of the inputs' sizes. */
export interface Figure {
  readonly value: D.Dim;
  /** A part that is unknown, or that data decides, has been left out. */
  readonly isLowerBound: boolean;
}

export interface NodeCost {
  /** Arithmetic operations, a multiply-add being two, with those of its bodies or of what it stands for. */
  readonly flops: Figure;
  /** The bytes of its outputs. */
  readonly bytes: Figure;
  /** The most that its bodies, or what it stands for, hold besides. */
  readonly innerBytes: Figure;
}

export interface Cost {
  readonly flops: Figure;
  /** The most bytes alive at once, of the inputs and what is computed from them. */
  readonly peakBytes: Figure;
  /** The nodes that the outputs need, in evaluation order. */
  readonly nodes: ReadonlyMap<Node, NodeCost>;
}

const NOTHING: Figure = { value: 0, isLowerBound: false };
const UNKNOWN: Figure = { value: 0, isLowerBound: true };

function figure(compute: () => D.Dim | undefined, ...parts: Figure[]): Figure {
  const value = ifDetermined(compute);
  if (value === undefined || D.symbolsOf(value).some(({ kind }) => kind !== "input")) return UNKNOWN;
  return { value, isLowerBound: parts.some(({ isLowerBound }) => isLowerBound) };
}

function plus(a: Figure, b: Figure): Figure {
  const value = ifDetermined(() => D.add(a.value, b.value));
  return { value: value ?? a.value, isLowerBound: a.isLowerBound || b.isLowerBound || value === undefined };
}

/** The most arguments of a peak's max. With more, it keeps those that are greatest at a usual size. */
const MAX_PEAKS = 4;
const USUAL_SIZE = 256;

function greatest(figures: readonly Figure[]): Figure {
  const dims = [...new Map(figures.map(({ value }) => [D.keyOf(value), value])).values()];
  const sizes = new Map(dims.flatMap(D.symbolsOf).map(({ key }) => [key, USUAL_SIZE]));
  const ranked = dims.map((dim) => ({ dim, size: D.evaluate(dim, sizes) || 0 })).sort((a, b) => b.size - a.size);
  const peaks: D.Dim[] = [];
  for (const { dim } of ranked) {
    if (peaks.length > MAX_PEAKS) break;
    if (!peaks.some((peak) => D.knownAtMost(dim, peak))) peaks.push(dim);
  }
  const value = peaks.length > 0 ? ifDetermined(() => D.max(...peaks.slice(0, MAX_PEAKS))) : 0;
  const isCut = value === undefined || peaks.length > MAX_PEAKS;
  return { value: value ?? peaks[0], isLowerBound: isCut || figures.some(({ isLowerBound }) => isLowerBound) };
}

function primitiveFlops(definition: Definition, op: InferContext, outputs: readonly Fact[]): D.Dim {
  if (definition.flops) return definition.flops(op, outputs);
  if (!definition.formula) return 0;
  const steps = partsOf(formulaOf(definition, op)).filter((part) => "args" in part && part.op !== "cast");
  return steps.length === 0 ? 0 : D.product([steps.length, ...known(outputs[0].shape)]);
}

type NodeWork = Pick<NodeCost, "flops" | "innerBytes">;

class Meter {
  /** By the bits and the shape. Layers repeat, so most tensors share theirs with others. */
  private readonly bytes = new Map<string, Figure>();

  constructor(private readonly analysis: Analysis) {}

  /** The inputs and outputs of an inner graph are counted by the graph around it. */
  graph(model: Model, isInner: boolean): Cost {
    const order = model.order();
    const nodes = new Map(order.map((node) => [node, this.node(model, node)]));
    const flops = [...nodes.values()].reduce((total, cost) => plus(total, cost.flops), NOTHING);
    const results = new Set(model.outputs.map(({ outlet }) => outlet));
    const lastReader = new Map(order.flatMap((node) => node.sources().map((source) => [source, node] as const)));
    const varying = new Set<Node>();
    const alive = new Map<OutletId, Figure>();
    const steps: Figure[] = [];
    let held = NOTHING;
    const isFed = ({ op }: Node) => isStructural(op) && !storedValue(op);
    for (const node of [...order.filter(isFed), ...order.filter(({ op }) => !isStructural(op))]) {
      const sources = node.sources();
      if (!isFed(node) && node.op.deterministic && !sources.some((id) => varying.has(model.node(id.node)))) {
        if (bodiesOf(node.op).length === 0) continue;
      }
      varying.add(node);
      for (const { id, name, fact } of node.outputs) {
        if (name === undefined || (isInner && (isFed(node) || results.has(id)))) continue;
        const bytes = this.bytesOf(fact);
        alive.set(id, bytes);
        held = plus(held, bytes);
      }
      steps.push(plus(held, nodes.get(node)?.innerBytes ?? NOTHING));
      for (const id of [...sources, ...node.outputs.map((outlet) => outlet.id)]) {
        const bytes = alive.get(id);
        if (!bytes || results.has(id) || (lastReader.get(id) ?? node) !== node) continue;
        alive.delete(id);
        held = plus(held, { ...bytes, value: D.neg(bytes.value) });
      }
    }
    return { flops, peakBytes: greatest(steps), nodes };
  }

  private bytesOf({ items, dtype, shape }: Fact): Figure {
    if (items) return items.map((item) => this.bytesOf(item)).reduce(plus, NOTHING);
    if (!dtype || !shape || dtype === "string") return UNKNOWN;
    const factors = [DTYPES[dtype].bits, ...shape];
    const key = JSON.stringify(factors.map(D.keyOf));
    const bytes = this.bytes.get(key) ?? figure(() => D.ceilDiv(D.product(factors), 8));
    this.bytes.set(key, bytes);
    return bytes;
  }

  private node(model: Model, node: Node): NodeCost {
    const produced = node.outputs.filter(({ name }) => name !== undefined);
    const bytes = produced.map(({ fact }) => this.bytesOf(fact)).reduce(plus, NOTHING);
    const isFree = isStructural(node.op) || produced.every(({ fact }) => fact.constant ?? fact.values);
    try {
      return { bytes, ...(isFree ? { flops: NOTHING, innerBytes: NOTHING } : this.work(model, node)) };
    } catch (error) {
      if (!(error instanceof TgcError)) throw error;
      return { bytes, flops: UNKNOWN, innerBytes: UNKNOWN };
    }
  }

  private work(model: Model, node: Node): NodeWork {
    const factOf = (outlet: OutletId) => model.fact(outlet);
    const definition = definitionOf(node.op);
    const applied = applicationOf(node, factOf);
    if (node.unsupported !== undefined) return { flops: UNKNOWN, innerBytes: UNKNOWN };
    if (!definition || !applied || !(isPrimitive(definition) || definition.flops)) {
      const body = this.analysis.expand(node, factOf)?.body;
      const inner = body && this.graph(body, true);
      return { flops: inner?.flops ?? UNKNOWN, innerBytes: inner?.peakBytes ?? UNKNOWN };
    }
    const captures = node.captures.map(factOf);
    const op = new InferContext(applied, (body, inputs) => this.analysis.inferBody(body.clone(), inputs, captures));
    if (bodiesOf(node.op).length > 0) return this.bodies(node, (body) => definition.runs?.(op, body));
    const outputs = node.outputs.map(({ fact }) => fact);
    return { flops: figure(() => primitiveFlops(definition, op, outputs)), innerBytes: NOTHING };
  }

  private bodies({ op }: Node, runsOf: (body: Model) => D.Dim | undefined): NodeWork {
    const parts = bodiesOf(op)
      .filter(({ contradiction }) => contradiction === undefined)
      .map((body) => ({ runs: figure(() => runsOf(body)), ...this.graph(body, true) }));
    if (isOp(op, "If") && parts.some(({ runs }) => runs.isLowerBound)) {
      const least = (figures: Figure[]) =>
        figures.length === 1 ? figures[0] : figure(() => D.min(...figures.map(({ value }) => value)), UNKNOWN);
      return { flops: least(parts.map(({ flops }) => flops)), innerBytes: least(parts.map((part) => part.peakBytes)) };
    }
    const run = parts.filter(({ runs }) => runs.value !== 0 || runs.isLowerBound);
    const times = (count: D.Dim, runs: Figure, each: Figure) => figure(() => D.mul(count, each.value), runs, each);
    return {
      flops: run.map(({ runs, flops }) => times(runs.value, runs, flops)).reduce(plus, NOTHING),
      innerBytes: greatest(run.map(({ runs, peakBytes }) => times(D.min(runs.value, 1), runs, peakBytes))),
    };
  }
}

/** A body needs the `functions` of the model that it lies in. */
export const costOf = (model: Model, functions = model.functions): Cost =>
  new Meter(new Analysis(functions, { premises: TRUSTED })).graph(model, false);

/**
 * A copy of a model with its input symbols fixed and its facts inferred afresh. Sizes that no formula could follow are
 * then known, and so are the branches that they decide. The model itself, if it cannot run at these sizes.
 */
export function atSizes(model: Model, sizes: ReadonlyMap<string, number>): Model {
  const symbols = inputFacts(model).flatMap(Fact.symbolsOf);
  const byName = new Map(
    symbols.flatMap(({ kind, key, name }) => {
      const size = kind === "input" ? sizes.get(key) : undefined;
      return size === undefined ? [] : [[name, size] as const];
    }),
  );
  if (byName.size === 0) return model;
  const copy = model.clone();
  try {
    setSymbols(copy, byName);
    analyse(copy);
    return copy;
  } catch (error) {
    if (error instanceof TgcError) return model;
    throw error;
  }
}

/** The stored floats but for scalars, and quantised weights: integers of up to 8 bits, in 2 or more axes. */
export function countParameters(model: Model): number {
  const graphs = allGraphs(model);
  let count = 0;
  for (const { op } of graphs.flatMap(({ nodes }) => nodes)) {
    for (const { kind, value } of op.attributes.values()) {
      if (kind !== "tensor" && kind !== "sparse_tensor") continue;
      const { dtype, shape, size } = value.weight;
      const isQuantised = isInteger(dtype) && DTYPES[dtype].bits <= 8 && shape.length > 1;
      if (isQuantised || (isFloat(dtype) && shape.length > 0)) count += size;
    }
  }
  return count;
}
