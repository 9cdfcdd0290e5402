/** A model's parameters, arithmetic and memory. */
import { costOf, countParameters, type Figure } from "../analysis/cost.ts";
import * as D from "../dims/index.ts";
import { printable } from "../errors.ts";
import type { Model } from "../graph/model.ts";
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

const figureData = ({ value, isLowerBound }: Figure): FigureData => ({
  value: typeof value === "number" ? value : D.format(value),
  lowerBound: isLowerBound,
});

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
