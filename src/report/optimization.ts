/** A model before and after `optimize`. */
import type { OptimizeReport } from "../../passes/optimize.ts";
import { printable } from "../errors.ts";
import { byFrequency, formatBytes, formatCount, type Style, type TableCell, table, total } from "./text.ts";

export interface ModelFile {
  readonly path: string;
  readonly dataFiles: readonly string[];
  /** Of the file and its data files together. */
  readonly bytes: number;
  /** Of the model's weights, wherever they are stored. */
  readonly weightBytes: number;
}

export interface Optimization {
  readonly input: ModelFile;
  /** Without a path if nothing was written. */
  readonly output: ModelFile | Pick<ModelFile, "weightBytes">;
  readonly report: OptimizeReport;
}

export const formatWritten = ({ path, dataFiles, bytes }: ModelFile): string =>
  `Wrote ${printable([path, ...dataFiles].join(" and "))} (${formatBytes(bytes)})`;

export function optimizationData({ input, output, report }: Optimization): object {
  const side = (file: Optimization["output"], ops: OptimizeReport["before"]) => ({
    ...file,
    nodes: total(ops),
    ops: byFrequency(ops),
  });
  const rules = new Map<string, number>();
  for (const { rule } of report.patches) rules.set(rule, (rules.get(rule) ?? 0) + 1);
  return {
    input: side(input, report.before),
    output: side(output, report.after),
    improved: report.improved,
    rules: byFrequency(rules),
    notes: report.notes,
  };
}

export function formatOptimization({ input, output, report: { before, after } }: Optimization, style: Style): string {
  const row = (title: TableCell, old: number, current: number, format = formatCount): TableCell[] => {
    const cells = [title, format(old), format(current)];
    if (old === current) return cells;
    return [...cells, current < old ? [`-${format(old - current)}`, style.green] : `+${format(current - old)}`];
  };
  const types = new Set([...byFrequency(before).keys(), ...byFrequency(after).keys()]);
  const rows: TableCell[][] = [
    ["Op", "Before", "After", "Change"].map((title) => [title, style.bold]),
    ...[...types].map((type) => row(printable(type), before.get(type) ?? 0, after.get(type) ?? 0)),
    [],
    row(["Nodes", style.bold], total(before), total(after)),
    row(["Weights", style.bold], input.weightBytes, output.weightBytes, formatBytes),
  ];
  if ("bytes" in output) rows.push(row(["File", style.bold], input.bytes, output.bytes, formatBytes));
  return table(rows, "lrrr").join("\n");
}
