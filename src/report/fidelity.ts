/** How close a less precise model is to its original. */
import { printable, quote } from "../errors.ts";
import type { OutputFidelity } from "../verify/fidelity/figures.ts";
import type { ThresholdCheck } from "../verify/fidelity/threshold.ts";
import { plural, type Style, type TableCell, table } from "./text.ts";
import { figure, formatShare } from "./verification.ts";

const MAX_OUTPUTS = 12;

/** Below this, the error is more than a third of the signal. */
const POOR_DECIBELS = 10;

export const fidelityData = ({ name, cosine, decibels, top1, equal, fault, worstSample }: OutputFidelity): object => ({
  name,
  cosine: figure(cosine),
  decibels: figure(decibels),
  top1: figure(top1),
  equal: figure(equal),
  fault: fault ?? null,
  worstSample,
});

export const heading = (titles: readonly string[], style: Style) =>
  titles.map((title): TableCell => [title, style.bold]);

export function formatDecibels(decibels: number | undefined): string {
  if (decibels === undefined) return "-";
  return Number.isFinite(decibels) ? decibels.toFixed(1) : decibels > 0 ? "exact" : "no signal";
}

export const isPoor = ({ fault, decibels = Number.POSITIVE_INFINITY }: OutputFidelity) =>
  fault !== undefined || decibels < POOR_DECIBELS;

function outputRow(output: OutputFidelity, style: Style): TableCell[] {
  const { name, cosine, decibels, top1, equal, fault, worstSample = "" } = output;
  const remarks = [
    fault && `${printable(fault)}, on the sample ${quote(worstSample)}`,
    equal !== undefined && `${formatShare(equal)} of its labels are equal`,
    (fault ?? cosine ?? equal) === undefined && "no values to compare",
  ];
  const paint = isPoor(output) ? style.red : String;
  return [
    printable(name),
    cosine?.toFixed(6) ?? "-",
    [formatDecibels(decibels), paint],
    formatShare(top1),
    [remarks.filter(Boolean).join("; "), paint],
  ];
}

/** A generator has an output for each cache. Of so many, the first is listed, and the worst of the others. */
export function fidelityTable(outputs: readonly OutputFidelity[], style: Style): string[] {
  const score = ({ fault, cosine = 1, equal = 1 }: OutputFidelity) => (fault ? -2 : Math.min(cosine, equal));
  const worstFirst = outputs.slice(1).sort((a, b) => score(a) - score(b));
  const hidden = new Set(worstFirst.slice(MAX_OUTPUTS - 1));
  const rows = outputs.filter((output) => !hidden.has(output)).map((output) => outputRow(output, style));
  const rest = hidden.size > 0 ? [`and ${plural(hidden.size, "output")} no worse; --json lists them all`] : [];
  return [...table([heading(["Output", "Cosine", "Decibels", "Top-1"], style), ...rows], "lrrr"), ...rest];
}

export const metLine = (minCosine: number, style: Style): string =>
  style.green(`Every output has a cosine of at least ${minCosine} on every sample.`);

export const thresholdData = ({ outputs, failure, ...rest }: ThresholdCheck): object => ({
  ...rest,
  outputs: outputs.map(fidelityData),
  failure: failure ?? null,
});

export function formatThreshold({ minCosine, samples, outputs, failure }: ThresholdCheck, style: Style): string {
  const madeUp = samples.kind === "made-up" ? " with made-up inputs; give real ones with --input" : "";
  const figures = [...fidelityTable(outputs, style), "", `Measured on ${plural(samples.measured, "sample")}${madeUp}.`];
  return [
    ...(samples.measured > 0 ? figures : []),
    failure === undefined
      ? metLine(minCosine, style)
      : `${style.red(`A cosine of ${minCosine} is not met`)}: ${printable(failure)}.`,
  ].join("\n");
}
