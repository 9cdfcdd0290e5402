/** A model's parameters, arithmetic and memory. */
import { costOf, countParameters, type Figure } from "../analysis/cost.ts";
import * as D from "../dims/index.ts";
import { printable } from "../errors.ts";
import type { Model } from "../graph/model.ts";
import { ifDetermined } from "../ops/context.ts";
import { formatBytes, formatCount, type Style, table } from "./text.ts";

interface FigureData {
  readonly value: number | string;
  readonly lowerBound: boolean;
}

export interface CostData {
  readonly parameters: number;
  readonly flops: FigureData;
  readonly peakActivationBytes: FigureData;
}

/** A longer formula tells a reader nothing. */
const MAX_FORMULA = 160;

/** No one sizes a run on empty inputs, and allowing for them would keep every rival in a max. */
function forFullInputs(value: D.Dim): D.Dim {
  const atom = typeof value === "number" ? undefined : value.terms[0].atoms[0];
  if (atom?.kind !== "max" || !D.equals(value, D.ofAtom(atom))) return value;
  const fromOne = (dim: D.Dim) => D.substitute(dim, ({ name }) => D.add(D.symbol(name), 1));
  const isBelow = (a: D.Dim, b: D.Dim) => a !== b && ifDetermined(() => D.knownAtMost(fromOne(a), fromOne(b)));
  let rivals = atom.args;
  for (const rival of atom.args) {
    if (rivals.some((other) => isBelow(rival, other))) rivals = rivals.filter((other) => other !== rival);
  }
  return D.max(...rivals);
}

function figureData({ value, isLowerBound }: Figure): FigureData {
  const simple = forFullInputs(value);
  return { value: typeof simple === "number" ? simple : D.format(simple), lowerBound: isLowerBound };
}

export function costData(model: Model): CostData {
  const { flops, peakBytes } = costOf(model);
  return { parameters: countParameters(model), flops: figureData(flops), peakActivationBytes: figureData(peakBytes) };
}

function formatFigure({ value, lowerBound }: FigureData, formatNumber: (value: number) => string, unit = ""): string {
  const bound = lowerBound ? "at least " : "";
  if (typeof value === "number") return bound + formatNumber(value);
  if (value.length > MAX_FORMULA) return "depends on the sizes; fix them with --set, or see the formula with --json";
  return bound + printable(value) + unit;
}

export function formatCost({ parameters, flops, peakActivationBytes }: CostData, style: Style): string {
  const rows = table([
    ["Parameters", formatCount(parameters)],
    ["FLOPs", formatFigure(flops, formatCount)],
    ["Peak activations", formatFigure(peakActivationBytes, formatBytes, " bytes")],
  ]);
  return [style.bold("Cost"), ...rows.map((row) => `  ${row}`)].join("\n");
}
