/** The linter's findings, for people, scripts, code scanners and GitHub's log. */
import manifest from "../../package.json" with { type: "json" };
import { InputError, printable, quote } from "../errors.ts";
import { toUtf8 } from "../formats/bytes.ts";
import { withSlashes } from "../lint/glob.ts";
import type { LintReport } from "../lint/lint-files.ts";
import { pathInRepository } from "../lint/paths.ts";
import { type Finding, SEVERITIES, type Severity } from "../lint/rule.ts";
import { LINT_RULES } from "../lint/rules/index.ts";
import { choices } from "../suggest.ts";
import { formatJson } from "./json.ts";
import { PLAIN, plural, type Style } from "./text.ts";

const countOf = (findings: readonly Finding[], severity: Severity): number =>
  findings.filter((finding) => finding.severity === severity).length;

function summary({ files, findings, accepted, ignored, fixed, comparison }: LintReport): string {
  const counts = SEVERITIES.map((severity) => plural(countOf(findings, severity), severity));
  const parts = [
    `${findings.length > 0 ? counts.join(", ") : "No findings"} in ${plural(files.length, "file")}`,
    accepted > 0 && `${accepted} more accepted by the baseline`,
    comparison && `${comparison.paired} compared with an old version, ${comparison.added.length} new`,
    fixed.length > 0 && `${plural(fixed.length, "file")} fixed`,
    ignored.length > 0 && `${plural(ignored.length, "file")} ignored`,
  ];
  return parts.filter(Boolean).join("; ");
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
  const repairs = report.fixed.map(
    ({ file, rules }) => `${style.green("fixed")} ${printable(file)}: ${rules.join(", ")}`,
  );
  return [...lines, ...repairs, summary(report)].join("\n");
}

function json({ files, findings, accepted, ...rest }: LintReport): string {
  const counts = Object.fromEntries(SEVERITIES.map((severity) => [`${severity}s`, countOf(findings, severity)]));
  return formatJson({ files, ...counts, accepted, findings, ...rest });
}

/** In a SARIF message, `{0}` is a placeholder and `[a](b)` a link. */
const sarifText = (message: string) => ({ text: message.replace(/[{}]/g, "$&$&").replaceAll("](", "] (") });

function uriOf(file: string): string {
  const [, drive = "", path] = withSlashes(pathInRepository(file)).match(/^([a-z]:(?=\/))?(.*)$/is) ?? [];
  const encoded = path.split("/").map(encodeURIComponent).join("/");
  return path.startsWith("/") ? `file://${drive && `/${drive}`}${encoded}` : encoded;
}

/** The 64-bit FNV-1a hash of a text, in hexadecimal. */
function hashOf(text: string): string {
  let hash = 0xcbf29ce484222325n;
  for (const byte of toUtf8(text)) hash = BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n);
  return hash.toString(16).padStart(16, "0");
}

/**
 * For each finding, a text that no other has, and that stays the same from run to run. GitHub tells findings apart by
 * it. Left to itself, it would hash the line that a finding is on, which is the same for all of a model's.
 */
function fingerprintsOf(findings: readonly Finding[]): string[] {
  const counts = new Map<string, number>();
  return findings.map(({ file, rule, node, tensor }) => {
    const hash = hashOf(JSON.stringify([uriOf(file), rule, node, tensor]));
    counts.set(hash, (counts.get(hash) ?? 0) + 1);
    return `${hash}:${counts.get(hash)}`;
  });
}

function sarif({ findings }: LintReport): string {
  const fingerprints = fingerprintsOf(findings);
  const rules = LINT_RULES.map(({ id, severity, description, fix }) => ({
    id,
    shortDescription: sarifText(description),
    fullDescription: sarifText(`${description} ${fix}`),
    help: sarifText(fix),
    defaultConfiguration: { level: severity },
  }));
  const results = findings.map(({ file, rule, severity, message, fix, node, tensor }, index) => ({
    ruleId: rule,
    ruleIndex: rules.findIndex(({ id }) => id === rule),
    level: severity,
    message: sarifText(withFix(message, fix)),
    partialFingerprints: { primaryLocationLineHash: fingerprints[index] },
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
    const properties = `file=${commandProperty(withSlashes(pathInRepository(file)))},title=${commandProperty(rule)}`;
    return `::${severity === "note" ? "notice" : severity} ${properties}::${commandData(withFix(message, fix))}`;
  });
  return [...commands, summary(report)].join("\n");
}

export const FINDING_FORMATS = { text, json, sarif, github } satisfies Record<
  string,
  (report: LintReport, style: Style) => string
>;

/** A report as `tgc lint --format` prints it, without colours. */
export function formatLintReport(report: LintReport, format: keyof typeof FINDING_FORMATS = "text"): string {
  if (Object.hasOwn(FINDING_FORMATS, format)) return FINDING_FORMATS[format](report, PLAIN);
  throw new InputError(
    `there is no format ${quote(String(format))}${choices(String(format), Object.keys(FINDING_FORMATS))}`,
  );
}

/** The text of docs/reference/lint-rules.md. */
export function lintRulesPage(): string {
  const entries = LINT_RULES.map(
    ({ id, severity, description, fix }) => `## ${id}\n\n${description}\n\n- Severity: ${severity}\n- Fix: ${fix}\n`,
  );
  const head =
    "These are the rules of [`tgc lint`](../guides/lint.md). `npm run docs:lint` writes this page from their definitions.";
  return [`# Lint rules\n\n${head}\n`, ...entries].join("\n");
}
