/** What quantising has saved, and what it has cost. */
import { printable } from "../errors.ts";
import type { LayerReport, QuantizeReport } from "../quantize/quantize.ts";
import { fidelityData, fidelityTable, formatDecibels, heading, isPoor, metLine } from "./fidelity.ts";
import { formatWritten, type ModelFile } from "./optimization.ts";
import { formatBytes, formatCount, plural, type Style, type TableCell, table } from "./text.ts";
import { figure } from "./verification.ts";

export interface Quantization {
  readonly input: ModelFile;
  /** Absent if nothing was written. */
  readonly output?: ModelFile;
  readonly report: QuantizeReport;
}

const MAX_LOSSY = 5;
const MAX_KEPT = 20;

/** Weights that keep more than this share of their bytes get a remark. */
const LITTLE_SAVED = 0.9;

export const quantizationData = ({ input, output, report }: Quantization): object => ({
  input,
  output: output ?? null,
  ...report,
  minCosine: report.minCosine ?? null,
  failure: report.failure ?? null,
  outputs: report.outputs.map(fidelityData),
  layers: report.layers.map((layer) => ({ ...layer, decibels: figure(layer.decibels) })),
});

function sizeLines({ input, output, report: { weightBytes } }: Quantization, style: Style): string[] {
  const row = (title: string, before: number, after: number): TableCell[] => [
    [title, style.bold],
    formatBytes(before),
    formatBytes(after),
    before > 0 ? `${Math.round((100 * after) / before)}%` : "",
  ];
  const file = output ? [row("File", input.bytes, output.bytes)] : [];
  const weights = row("Weights", weightBytes.before, weightBytes.after);
  return table([heading(["", "Before", "After"], style), weights, ...file], "lrrr");
}

function basisLine({ samples: { calibrated, measured, kind } }: QuantizeReport): string {
  const worst = measured > 1 ? "\nCosine and decibels are those of the worst sample." : "";
  const samples = plural(measured, "sample");
  if (kind === "made-up") {
    return `Measured on ${samples} with made-up inputs, which say little about real ones; give samples with --input.${worst}`;
  }
  if (kind === "calibration") {
    return `Measured on ${samples} that calibration saw, as there are too few to hold some out.${worst}`;
  }
  if (calibrated === 0) return `Measured on ${samples}, which the quantiser did not see.${worst}`;
  return `Calibrated on ${plural(calibrated, "sample")}, and measured on ${formatCount(measured)} held out.${worst}`;
}

function layerLines(title: string, layers: readonly LayerReport[], style: Style): string[] {
  if (layers.length === 0) return [];
  const rows = layers.map(({ node, op, decibels }) => [formatDecibels(decibels), printable(op), printable(node)]);
  return [title, ...table([heading(["Decibels", "Op", "Node"], style), ...rows], "r")];
}

function verdictLines({ output, report }: Quantization, style: Style): string[] {
  const { to, layers, outputs, weightBytes, minCosine, failure } = report;
  if (failure !== undefined) {
    return [`${style.red(`A cosine of ${minCosine} cannot be met`)}: ${printable(failure)}.`, "No file was written."];
  }
  const lowered = layers.filter(({ kept }) => !kept).length;
  const count = lowered < layers.length ? `${lowered} of ${layers.length} layers` : plural(lowered, "layer");
  const lines = [`Quantised ${count} to ${to}.`];
  if (weightBytes.after > LITTLE_SAVED * weightBytes.before) {
    lines.push(style.yellow("Little is saved, as most of the weights belong to nodes that stay as they were."));
  }
  if (minCosine !== undefined) lines.push(metLine(minCosine, style));
  else if (outputs.some(isPoor)) {
    lines.push(`${style.red("Much is lost.")} --min-cosine 0.99 finds the layers to keep at the higher precision.`);
  }
  return output ? [...lines, formatWritten(output)] : lines;
}

export function formatQuantization(quantization: Quantization, style: Style): string {
  const { report } = quantization;
  const lossy = report.layers.filter(({ kept, decibels = Infinity }) => !kept && decibels < Infinity);
  const kept = report.layers.filter((layer) => layer.kept);
  const isHeldOut = report.samples.kind === "held-out";
  const searched = isHeldOut && kept.length > 0 ? ["The layers to keep were chosen on all the samples."] : [];
  const moreKept = kept.length > MAX_KEPT ? [`and ${kept.length - MAX_KEPT} more; --json lists them all`] : [];
  return [
    sizeLines(quantization, style),
    [...fidelityTable(report.outputs, style), basisLine(report), ...searched],
    layerLines("Layers that lose the most:", lossy.slice(0, MAX_LOSSY), style),
    [...layerLines("Kept at the higher precision:", kept.slice(0, MAX_KEPT), style), ...moreKept],
    verdictLines(quantization, style),
  ]
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.join("\n"))
    .join("\n\n");
}
