/** Where an analysed model's arithmetic and bytes are, in plain numbers that can be ranked. */
import { atSizes, costOf, type Figure } from "../analysis/cost.ts";
import * as D from "../dims/index.ts";
import { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import { allGraphs, isOp, isStructural, opName } from "../graph/op.ts";
import { chooseSizes } from "../verify/sizes.ts";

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

export type AxisSizes = ReadonlyMap<string, { readonly name: string; readonly size: number }>;

const USUAL_SIZE = 256;

/**
 * A size for each symbol of the inputs, by its key, at which the model runs. It is 1 or a little more for one that only
 * ever leads a shape, as a batch does, and the usual size or a little more for any other.
 */
export function usualSizes(model: Model): AxisSizes {
  const chosen = chooseSizes(model, new Map(), (_, isBatch) => (isBatch ? 1 : USUAL_SIZE));
  const symbols = model.inputs.flatMap(({ outlet }) => Fact.symbolsOf(model.fact(outlet)));
  return new Map(symbols.map(({ key, name }) => [key, { name, size: chosen.get(key) ?? 1 }]));
}

const ranked = (spots: Hotspot[]) => spots.filter(({ amount }) => amount > 0).sort((a, b) => b.amount - a.amount);

function weightsOf(model: Model): Hotspot[] {
  const graphs = allGraphs(model);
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

export function hotspotsOf(model: Model, sizes: AxisSizes): Hotspots {
  const values = new Map([...sizes].map(([key, { size }]) => [key, size]));
  const amountOf = ({ value }: Figure) => D.evaluate(value, values) || 0;
  const { flops, peakBytes, nodes } = costOf(atSizes(model, values));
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
