/** The comparison of two models, or of two engines. */
import { printable, quote } from "../errors.ts";
import type { OutputComparison, Run, Verification } from "../verify/verify.ts";
import { type Cell, plural, type Style, table } from "./text.ts";

const MAX_INPUTS = 6;

const RESULTS: Record<OutputComparison["status"], string> = {
  same: "same",
  rounding: "same, within the model's own rounding noise",
  random: "random: only type and shape were compared",
  unproved: "no values compared: empty or all NaN",
  different: "different",
};

/** JSON has no infinity. */
const figure = (value: number | undefined) =>
  value === undefined ? null : Number.isFinite(value) ? value : `${value}`;

export const comparisonData = ({ maxError, cosine, top1, ...rest }: OutputComparison): object => ({
  ...rest,
  maxError: figure(maxError),
  cosine: figure(cosine),
  top1: figure(top1),
});

export const verificationData = (verification: Verification): object => ({
  ...verification,
  outputs: verification.outputs.map(comparisonData),
  culprit: verification.culprit ?? null,
});

function outputRow({ name, status, mismatch, maxError, cosine, top1 }: OutputComparison, style: Style): Cell[] {
  const paint = status === "different" ? style.red : status === "same" ? style.green : style.yellow;
  return [
    printable(name),
    maxError === 0 ? "0" : (maxError?.toExponential(1) ?? "-"),
    cosine?.toFixed(6) ?? "-",
    top1 === undefined ? "-" : `${Math.floor(1000 * top1) / 10}%`,
    [mismatch ?? RESULTS[status], paint],
  ];
}

export function comparisonTable(outputs: readonly OutputComparison[], style: Style): string[] {
  const head = ["Output", "Largest error", "Cosine", "Top-1", "Result"].map((title): Cell => [title, style.bold]);
  return table([head, ...outputs.map((output) => outputRow(output, style))], "lrrr");
}

function formatInputs({ inputs }: Run): string {
  const listed = [...inputs].slice(0, MAX_INPUTS).map(([name, type]) => `${quote(name)}: ${type}`);
  return [...listed, ...(inputs.size > MAX_INPUTS ? ["…"] : [])].join(", ") || "no inputs";
}

const indented = (text = "") => text.split("\n").map((line) => `  ${printable(line)}`);

function verdictLines({ runs, culprit }: Verification, style: Style): string[] {
  const [failed, skipped] = ["different", "skipped"].map((wanted) => runs.filter(({ status }) => status === wanted));
  const compared = runs.filter(({ status }) => status !== "skipped");
  const engines = [...new Set(compared.map(({ engine }) => engine))].join(" and ");
  const lines =
    skipped.length > 0
      ? [
          `Skipped ${plural(skipped.length, "run")}, such as with ${formatInputs(skipped[0])}:`,
          ...indented(skipped[0].reason),
        ]
      : [];
  if (failed.length === 0) {
    return [...lines, `${style.green("The outputs agree")} in ${plural(compared.length, "run")} (${engines}).`];
  }
  const [{ reason }] = failed;
  const what = style.red(reason ? "Only the original runs" : "The outputs differ");
  lines.push(`${what} with ${formatInputs(failed[0])}`, ...(reason ? indented(reason) : []));
  if (!culprit) return lines;
  const node = `node ${quote(culprit.node)} (${printable(culprit.op)})`;
  if (!culprit.rule) return [...lines, `The first to differ is ${node}.`];
  const advice = `--skip ${culprit.rule} avoids it`;
  return [
    ...lines,
    `The rule ${style.bold(culprit.rule)} is at fault, in patch ${culprit.number} at ${node}; ${advice}.`,
  ];
}

export function formatVerification(verification: Verification, style: Style): string {
  const { outputs, interface: differences, runs } = verification;
  if (differences.length > 0) {
    return [
      style.red("The second model does not take and give the same:"),
      ...differences.flatMap((text) => indented(text)),
    ].join("\n");
  }
  const hasFigures = runs.some(({ reason }) => reason === undefined);
  const rows = hasFigures ? [...comparisonTable(outputs, style), ""] : [];
  return [...rows, ...verdictLines(verification, style)].join("\n");
}
