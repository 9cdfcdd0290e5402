/** The linter's findings, for people, scripts, code scanners and GitHub's log. */
import manifest from "../../package.json" with { type: "json" };
import { printable } from "../errors.ts";
import { withSlashes } from "../lint/glob.ts";
import { type Finding, SEVERITIES, type Severity } from "../lint/rule.ts";
import { LINT_RULES } from "../lint/rules/index.ts";
import { formatJson } from "./json.ts";
import { plural, type Style } from "./text.ts";

export interface LintReport {
  readonly files: readonly string[];
  readonly findings: readonly Finding[];
  /** How many more the baseline holds back. */
  readonly accepted: number;
}

export const countOf = (findings: readonly Finding[], severity: Severity): number =>
  findings.filter((finding) => finding.severity === severity).length;

function summary({ files, findings, accepted }: LintReport): string {
  const counts = SEVERITIES.map((severity) => plural(countOf(findings, severity), severity));
  const rest = accepted > 0 ? `; ${accepted} more accepted by the baseline` : "";
  return `${findings.length > 0 ? counts.join(", ") : "No findings"} in ${plural(files.length, "file")}${rest}`;
}

function text(report: LintReport, style: Style): string {
  const paint = { error: style.red, warning: style.yellow, note: style.dim };
  const lines = report.findings.flatMap(({ file, rule, severity, message, fix }, index) => {
    const [previous, next] = [report.findings[index - 1], report.findings[index + 1]];
    return [
      ...(previous?.file === file ? [] : [style.bold(printable(file))]),
      `  ${paint[severity](`${severity}:`)} ${message}  ${style.dim(`[${rule}]`)}`,
      ...(next?.file === file && next.rule === rule ? [] : [style.dim(`    ${fix}`)]),
      ...(next?.file === file ? [] : [""]),
    ];
  });
  return [...lines, summary(report)].join("\n");
}

function json({ files, findings, accepted }: LintReport): string {
  const counts = Object.fromEntries(SEVERITIES.map((severity) => [`${severity}s`, countOf(findings, severity)]));
  return formatJson({ files, ...counts, accepted, findings });
}

/** In a SARIF message, `{0}` is a placeholder and `[a](b)` a link. */
const sarifText = (message: string) => ({ text: message.replace(/[{}]/g, "$&$&").replaceAll("](", "] (") });

function uriOf(file: string): string {
  const [, drive = "", path] = withSlashes(file).match(/^([a-z]:(?=\/))?(.*)$/is) ?? [];
  const encoded = path.split("/").map(encodeURIComponent).join("/");
  return path.startsWith("/") ? `file://${drive && `/${drive}`}${encoded}` : encoded;
}

function sarif({ findings }: LintReport): string {
  const rules = LINT_RULES.map(({ id, severity, description, fix }) => ({
    id,
    shortDescription: sarifText(description),
    help: sarifText(fix),
    defaultConfiguration: { level: severity },
  }));
  const results = findings.map(({ file, rule, severity, message, fix, node, tensor }) => ({
    ruleId: rule,
    ruleIndex: rules.findIndex(({ id }) => id === rule),
    level: severity,
    message: sarifText(withFix(message, fix)),
    locations: [
      {
        // A model has no lines, but code scanners show only results that have one.
        physicalLocation: { artifactLocation: { uri: uriOf(file) }, region: { startLine: 1 } },
        logicalLocations: Object.entries({ node, tensor }).flatMap(([kind, name]) =>
          name === null ? [] : [{ name, kind }],
        ),
      },
    ],
  }));
  return formatJson({
    $schema: "https://json.schemastore.org/sarif-2.1.0.json",
    version: "2.1.0",
    runs: [{ tool: { driver: { name: "tgc", version: manifest.version, rules } }, results }],
  });
}

const withFix = (message: string, fix: string) => `${message}${/[.?]$/.test(message) ? "" : "."} ${fix}`;

/** A command ends at a line break, and its properties end at a comma or `::`. */
const commandData = (data: string) => printable(data.replace(/[%\r\n]/g, encodeURIComponent));
const commandProperty = (value: string) => commandData(value).replace(/[:,]/g, encodeURIComponent);

function github(report: LintReport): string {
  const commands = report.findings.map(({ file, rule, severity, message, fix }) => {
    const properties = `file=${commandProperty(withSlashes(file))},title=${commandProperty(rule)}`;
    return `::${severity === "note" ? "notice" : severity} ${properties}::${commandData(withFix(message, fix))}`;
  });
  return [...commands, summary(report)].join("\n");
}

export const FINDING_FORMATS = { text, json, sarif, github } satisfies Record<
  string,
  (report: LintReport, style: Style) => string
>;

/** The text of docs/lint-rules.md. */
export function lintRulesPage(): string {
  const entries = LINT_RULES.map(
    ({ id, severity, description, fix }) => `## ${id}\n\n${description}\n\n- Severity: ${severity}\n- Fix: ${fix}\n`,
  );
  const head =
    "These are the rules of [`tgc lint`](lint.md). `npm run docs:lint` writes this page from their definitions.";
  return [`# Lint rules\n\n${head}\n`, ...entries].join("\n");
}
