/** The comparison of two models, or of two engines. */
import { printable, quote } from "../errors.ts";
import type { Culprit, OutputComparison, Run, TensorPlace, Verification } from "../verify/result.ts";
import { type Content, markup } from "./markup.ts";
import { card, pageTable } from "./page.ts";
import { PLAIN, plural, type Style, type TableCell, table } from "./text.ts";

const MAX_INPUTS = 6;
const MAX_UNPROVED = 5;

const RESULTS: Record<OutputComparison["status"], string> = {
  same: "same",
  rounding: "same, within the model's own rounding noise",
  random: "same, with the same random draws",
  unproved: "no values compared: empty or all NaN",
  different: "different",
};

const ONLY_SHAPE = "random: only type and shape were compared";

/** JSON has no infinity. */
export const figure = (value: number | undefined) =>
  value === undefined ? null : Number.isFinite(value) ? value : `${value}`;

/** Rounded down, so that only the whole is 100%. */
export const formatShare = (share: number | undefined): string =>
  share === undefined ? "-" : `${Math.floor(1000 * share) / 10}%`;

export const comparisonData = ({ maxError, cosine, top1, ...rest }: OutputComparison): object => ({
  ...rest,
  maxError: figure(maxError),
  cosine: figure(cosine),
  top1: figure(top1),
});

const culpritData = (culprit: Culprit): object =>
  culprit.tensor === undefined
    ? culprit
    : { ...culprit, maxError: figure(culprit.maxError), cosine: figure(culprit.cosine) };

export const verificationData = (verification: Verification): object => ({
  ...verification,
  outputs: verification.outputs.map(comparisonData),
  culprit: verification.culprit ? culpritData(verification.culprit) : null,
});

function outputRow({ name, status, mismatch, maxError, cosine, top1 }: OutputComparison, style: Style): TableCell[] {
  const result = status === "random" && maxError === undefined ? ONLY_SHAPE : RESULTS[status];
  const paint = status === "different" || mismatch ? style.red : status === "same" ? style.green : style.yellow;
  return [
    printable(name),
    maxError === 0 ? "0" : (maxError?.toExponential(1) ?? "-"),
    cosine?.toFixed(6) ?? "-",
    formatShare(top1),
    [mismatch ?? result, paint],
  ];
}

export function comparisonTable(outputs: readonly OutputComparison[], style: Style): string[] {
  const head = ["Output", "Largest error", "Cosine", "Top-1", "Result"].map((title): TableCell => [title, style.bold]);
  return table([head, ...outputs.map((output) => outputRow(output, style))], "lrrr");
}

function formatInputs({ inputs }: Run): string {
  const listed = [...inputs].slice(0, MAX_INPUTS).map(([name, type]) => `${quote(name)}: ${type}`);
  return [...listed, ...(inputs.size > MAX_INPUTS ? ["…"] : [])].join(", ") || "no inputs";
}

const indented = (text = "") => text.split("\n").map((line) => `  ${printable(line)}`);

function skippedLines(runs: readonly Run[]): string[] {
  const skipped = runs.filter(({ status }) => status === "skipped");
  if (skipped.length === 0) return [];
  const [first] = skipped;
  return [`Skipped ${plural(skipped.length, "run")}, such as with ${formatInputs(first)}:`, ...indented(first.reason)];
}

function failureLines(run: Run, style: Style): string[] {
  const { reason, sizesOnly, unequalAxes, engine } = run;
  const failure = engine === "onnxruntime" ? "onnxruntime fails" : "Only the original runs";
  const what = sizesOnly ? "The sizes differ" : reason ? failure : "The outputs differ";
  const lines = [`${style.red(what)} with ${formatInputs(run)}`, ...(reason ? indented(reason) : [])];
  if (unequalAxes === undefined) return lines;
  return [...lines, `The axes named ${quote(unequalAxes)} differ in size there. If they never do, pass --tie-axes.`];
}

function unprovedLines({ unproved }: Verification, agreement: string, style: Style): string[] {
  const count = `${plural(unproved.length, "difference")} ${unproved.length === 1 ? "is" : "are"} unproved`;
  const listed = unproved
    .slice(0, MAX_UNPROVED)
    .flatMap(({ node, op, change, sample }) => [
      `  node ${quote(node)} (${printable(op)}): ${change}`,
      `    a sample would settle it: ${sample}`,
    ]);
  return [
    `The outputs agree in ${agreement}, but ${style.red(count)}, as no run let such a node decide an output:`,
    ...listed,
    ...(unproved.length > MAX_UNPROVED ? [`  and ${unproved.length - MAX_UNPROVED} more`] : []),
    "Give samples with --input.",
  ];
}

const nodeText = ({ node, op }: Culprit) => `node ${quote(node)} (${printable(op)})`;
const tensorText = (place: TensorPlace) => `the tensor ${quote(place.tensor)} of ${nodeText(place)}`;

function culpritLines(culprit: Culprit, style: Style): string[] {
  const { rule, number, tensor, counterpart, mismatch, maxError, cosine } = culprit;
  const node = nodeText(culprit);
  if (rule)
    return [`The rule ${style.bold(rule)} is at fault, in patch ${number} at ${node}; --skip ${rule} avoids it.`];
  if (tensor === undefined) return [`The first to differ is ${node}.`];
  const ours = tensorText({ ...culprit, tensor });
  const theirs = counterpart ? tensorText(counterpart) : ours;
  return [
    `The first to differ is ${ours}:`,
    `  ${mismatch ?? `largest error ${maxError?.toExponential(1)}, cosine ${cosine?.toFixed(6) ?? "-"}`}`,
    ...(theirs === ours ? [] : [`  in the second model, it is ${theirs}`]),
  ];
}

function verdictLines(verification: Verification, style: Style): string[] {
  const { runs, status, checkedAlone, culprit } = verification;
  const compared = runs.filter((run) => run.status !== "skipped");
  const engines = [...new Set(compared.map(({ engine }) => engine))].join(" and ");
  const agreement = `${plural(compared.length, "run")} (${engines})`;
  if (status === "unproved") return unprovedLines(verification, agreement, style);
  if (status === "same") {
    const alone = checkedAlone ? [`Patches that no run reached were checked on their own: ${checkedAlone}.`] : [];
    return [`${style.green("The outputs agree")} in ${agreement}.`, ...alone];
  }
  const failed = runs.find((run) => run.status === "different");
  const aloneLine = `${style.red("A patch changes its results")} on values made up at its inputs. No run reached it.`;
  return [...(failed ? failureLines(failed, style) : [aloneLine]), ...(culprit ? culpritLines(culprit, style) : [])];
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
  return [...rows, ...skippedLines(runs), ...verdictLines(verification, style)].join("\n");
}

/** A verification for a web page: its verdict, each output's error, and the inputs of each run. */
export function verificationCard(verification: Verification): Content {
  const { outputs, interface: differences, runs } = verification;
  const lines = differences.length > 0 ? differences : verdictLines(verification, PLAIN);
  const outputRows = outputs.map((output) => {
    const [name, error, , , result] = outputRow(output, PLAIN).map((cell) =>
      typeof cell === "string" ? cell : cell[0],
    );
    return [name, error, result];
  });
  const runRows = runs.map((run) => [markup`${formatInputs(run)}<small>${run.reason}</small>`, run.status]);
  return card(undefined, [
    lines.map((line) => markup`<p>${line}</p>`),
    outputRows.length > 0 && pageTable(["Output", "Largest error", "Result"], "lrw", outputRows),
    runRows.length > 0 && pageTable(["Inputs of each run", "Result"], "lr", runRows),
  ]);
}
