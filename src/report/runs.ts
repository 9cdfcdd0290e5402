/** The results of running a model, once or on each sample of a folder. */
import { printable } from "../errors.ts";
import type { RunResult } from "../tasks/run.ts";
import type { SampleResult } from "../tasks/run-samples.ts";
import { formatCount, plural, type Style } from "./text.ts";
import { formatValues, valuesData } from "./values.ts";
import { comparisonData, comparisonTable } from "./verification.ts";

export const runData = ({ outputs, same, compared }: Partial<RunResult>): object => ({
  outputs: outputs && valuesData(outputs),
  same,
  compared: compared?.map(comparisonData),
});

export const formatRun = ({ outputs, compared }: RunResult, style: Style): string =>
  [formatValues(outputs, style), ...(compared ? ["", ...comparisonTable(compared, style)] : [])].join("\n");

/** How many samples there were, how many of them could not be run, and how many did not give what was expected. */
export interface SampleCounts {
  total: number;
  failed: number;
  different: number;
}

const statusOf = ({ error, same }: SampleResult) => (error ? "failed" : same === false ? "different" : "done");

export const sampleData = (result: SampleResult): object => ({
  name: result.name,
  status: statusOf(result),
  error: result.error?.message,
  path: result.path,
  ...runData(result),
});

/** One line. The outputs follow if they are neither saved nor compared, and the comparison follows if it fails. */
export function formatSample(result: SampleResult, style: Style): string {
  const { name, number, total, path, error, outputs, same, compared } = result;
  const head = [
    style.dim(`[${String(number).padStart(String(total).length)}/${total}]`),
    style.bold(printable(name)),
    error && style.red("failed"),
    compared && (same ? style.green("same") : style.red("different")),
    path && `wrote ${printable(path)}`,
  ];
  const values = outputs?.size && !path && !compared ? formatValues(outputs, style).split("\n") : [];
  const differences = compared && !same ? comparisonTable(compared, style) : [];
  return [head.filter(Boolean).join(" "), ...[...values, ...differences].map((line) => `  ${line}`)].join("\n");
}

export function formatTally({ total, failed, different }: SampleCounts, style: Style): string {
  const parts = [
    `${formatCount(total - failed)} of ${plural(total, "sample")} ran`,
    failed > 0 && style.red(`${formatCount(failed)} failed`),
    different > 0 && style.red(`${formatCount(different)} did not give what was expected`),
  ];
  return `${parts.filter(Boolean).join(", ")}.`;
}
