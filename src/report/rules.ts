/** The rules that there are, and those that fired. */
import type { OptimizeReport } from "../../passes/optimize.ts";
import { printable, quote } from "../errors.ts";
import type { Rule } from "../rewrite/rule.ts";
import { formatCount, type Style, table } from "./text.ts";

const MAX_NODES = 8;

export const kindOf = ({ exact }: Rule) => (exact ? "exact" : "rounding");

export const ruleData = ({ name, exact, equation, on }: Rule) => ({ name, exact, equation: equation ?? null, on });

export const formatRules = (rules: readonly Rule[], style: Style): string =>
  table(rules.map((rule) => [[rule.name, style.bold], [kindOf(rule), style.dim], rule.equation ?? ""])).join("\n");

/** Each rule that fired, the most frequent first. */
export const firings = ({ rules, patches }: OptimizeReport) =>
  rules
    .map((rule) => ({ rule, nodes: patches.filter((patch) => patch.rule === rule.name).map(({ node }) => node) }))
    .filter(({ nodes }) => nodes.length > 0)
    .sort((a, b) => b.nodes.length - a.nodes.length);

export const explanationData = (report: OptimizeReport): object => ({
  explanation: firings(report).map(({ rule, nodes }) => ({ ...ruleData(rule), count: nodes.length, nodes })),
  patches: report.patches,
  refusals: report.refusals,
});

export function formatExplanation(report: OptimizeReport, style: Style): string {
  const fired = firings(report).flatMap(({ rule, nodes }) => {
    const rest = nodes.length > MAX_NODES ? ` and ${formatCount(nodes.length - MAX_NODES)} more` : "";
    return [
      `${style.bold(rule.name)} ×${formatCount(nodes.length)} ${style.dim(`(${kindOf(rule)})`)}`,
      ...(rule.equation ? [`  ${rule.equation}`] : []),
      `  at ${nodes.slice(0, MAX_NODES).map(quote).join(", ")}${rest}`,
    ];
  });
  const refused = report.refusals.map(
    ({ rule, node, reason }) => `${style.yellow(rule)} was refused at ${quote(node)}: ${printable(reason)}`,
  );
  return [...(fired.length > 0 ? fired : ["No rule fired."]), ...refused].join("\n");
}
