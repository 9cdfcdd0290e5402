/** Where an analysed model's arithmetic and bytes are, in plain numbers that can be ranked. */
import { costOf, type Figure } from "../analysis/cost.ts";
import * as D from "../dims/index.ts";
import { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import { graphsOf, isOp, isStructural, opName } from "../graph/op.ts";

export interface Hotspot {
  readonly name: string;
  readonly detail: string;
  readonly amount: number;
}

export interface Amount extends Pick<Figure, "isLowerBound"> {
  readonly amount: number;
}

/** Each list has the greatest first. */
export interface Hotspots {
  readonly flops: Amount;
  readonly peakBytes: Amount;
  readonly flopsByOp: readonly Hotspot[];
  readonly flopsByNode: readonly Hotspot[];
  readonly weights: readonly Hotspot[];
  readonly activations: readonly Hotspot[];
}

export type Sizes = ReadonlyMap<string, { readonly name: string; readonly size: number }>;

const USUAL_SIZE = 256;

/** A size for each symbol of the inputs, by its key. One that only ever leads a shape is taken for a batch of 1. */
export function usualSizes(model: Model): Sizes {
  const facts = model.inputs.map(({ outlet }) => model.fact(outlet));
  const later = facts.flatMap(({ shape = [] }) => (shape.length > 1 ? shape.slice(1) : shape));
  const lengths = new Set(later.flatMap(D.symbolsOf).map(({ key }) => key));
  const symbols = facts.flatMap((fact) => Fact.symbolsOf(fact));
  return new Map(symbols.map(({ key, name }) => [key, { name, size: lengths.has(key) ? USUAL_SIZE : 1 }]));
}

const ranked = (spots: Hotspot[]) => spots.filter(({ amount }) => amount > 0).sort((a, b) => b.amount - a.amount);

function weightsOf(model: Model): Hotspot[] {
  const graphs = [model, ...model.functions.map(({ body }) => body)].flatMap(graphsOf);
  return graphs
    .flatMap(({ nodes }) => nodes)
    .flatMap(({ op, label }) =>
      [...op.attributes.values()].flatMap(({ kind, value }) => {
        if (kind !== "tensor" && kind !== "sparse_tensor") return [];
        const parts = value.sparse ? [value.sparse.values, value.sparse.indices] : [value];
        const amount = parts.reduce((sum, { weight }) => sum + weight.byteLength, 0);
        return { name: label, detail: Fact.format(Fact.constant(value.weight)), amount };
      }),
    );
}

export function hotspotsOf(model: Model, sizes: Sizes): Hotspots {
  const values = new Map([...sizes].map(([key, { size }]) => [key, size]));
  const amountOf = ({ value }: Figure) => D.evaluate(value, values) || 0;
  const { flops, peakBytes, nodes } = costOf(model);
  const computing = [...nodes].filter(([{ op }]) => !isStructural(op) && !isOp(op, "Constant"));
  const flopsByNode = computing.map(([{ label, op }, cost]) => ({
    name: label,
    detail: opName(op),
    amount: amountOf(cost.flops),
  }));
  const byOp = new Map<string, number>();
  for (const { detail, amount } of flopsByNode) byOp.set(detail, (byOp.get(detail) ?? 0) + amount);
  const activations = computing.map(([{ label, outputs }, cost]) => ({
    name: label,
    detail: outputs.flatMap(({ name, fact }) => (name === undefined ? [] : Fact.format(fact))).join(", "),
    amount: amountOf(cost.bytes),
  }));
  return {
    flops: { amount: amountOf(flops), isLowerBound: flops.isLowerBound },
    peakBytes: { amount: amountOf(peakBytes), isLowerBound: peakBytes.isLowerBound },
    flopsByOp: ranked([...byOp].map(([name, amount]) => ({ name, detail: "", amount }))),
    flopsByNode: ranked(flopsByNode),
    weights: ranked(weightsOf(model)),
    activations: ranked(activations),
  };
}
