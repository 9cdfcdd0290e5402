/** Holds a model against every rule, and words the findings. */
import { printable, quote } from "../errors.ts";
import { type Breach, isUnreadable } from "./breach.ts";
import type { FileConfig } from "./configs.ts";
import { namePattern } from "./glob.ts";
import { type Finding, type LintRule, SEVERITIES, type Severity } from "./rule.ts";
import { LINT_RULES } from "./rules/index.ts";
import type { Subject } from "./subject.ts";

/** What one rule says of one file. */
export interface RuleResult {
  readonly rule: LintRule;
  readonly severity: Severity;
  readonly breaches: readonly Breach[];
  /** The fault that kept the rule from a check that was asked for. */
  readonly obstacle?: Breach;
}

function nameFilter(patterns?: readonly string[]): (name?: string) => boolean {
  const matchers = patterns?.map(namePattern);
  return (name) => !matchers || (name !== undefined && matchers.some((matcher) => matcher.test(name)));
}

const ignoresOf = ({ id }: LintRule, { ignores }: FileConfig) =>
  ignores.filter(({ rules }) => rules?.includes(id) ?? true);

/** Undefined if the config turns the rule off, or ignores all that it could find in the file. */
export function severityOf(rule: LintRule, config: FileConfig): Severity | undefined {
  const severity = config.rules[rule.id] ?? config.rules[rule.follows ?? rule.id] ?? rule.severity;
  const isIgnored = ignoresOf(rule, config).some(({ nodes, tensors }) => !nodes && !tensors);
  return severity === "off" || isIgnored ? undefined : severity;
}

/** The breaches that the config does not ignore by their node or tensor. */
export function withoutIgnored(rule: LintRule, config: FileConfig, breaches: Iterable<Breach>): Breach[] {
  const filters = ignoresOf(rule, config).map(({ nodes, tensors }) => [nameFilter(nodes), nameFilter(tensors)]);
  return [...breaches].filter(
    ({ node, tensor }) => !filters.some(([isNode, isTensor]) => isNode(node) && isTensor(tensor)),
  );
}

/** The first fault that keeps a rule from being checked. */
function obstacleTo({ needs, isAskedFor }: LintRule, { faults, hasStructure }: Subject): Breach | undefined {
  const serious = faults.filter(({ isLapse }) => !isLapse);
  if (needs === "all" || (needs === "structure" && !hasStructure)) return serious[0];
  if (needs === "files") return serious.find(isUnreadable);
  return isAskedFor && serious.find(({ kind }) => kind === "file");
}

export function check(subject: Subject, config: FileConfig, against?: Subject, rules = LINT_RULES): RuleResult[] {
  const setting = { policy: config.policy, against };
  return rules.flatMap((rule): RuleResult[] => {
    const severity = severityOf(rule, config);
    if (!severity) return [];
    const obstacle = obstacleTo(rule, subject);
    if (obstacle) return rule.isAskedFor?.(setting) ? [{ rule, severity, breaches: [], obstacle }] : [];
    return [{ rule, severity, breaches: withoutIgnored(rule, config, rule.check(subject, setting)) }];
  });
}

const MAX_NAMED = 3;

/** The first breach of each origin, which tells of the others. */
function byOrigin(breaches: readonly Breach[]): Breach[] {
  const groups = new Map<string | Breach, Breach[]>();
  for (const breach of breaches) {
    const group = groups.get(breach.origin ?? breach) ?? [];
    groups.set(breach.origin ?? breach, group);
    group.push(breach);
  }
  const nameOf = ({ node, tensor }: Breach) => quote(node ?? tensor ?? "");
  return [...groups.values()].map(([first, ...rest]) => {
    const others = [...new Set(rest.map(nameOf))].filter((name) => name !== nameOf(first));
    const more = others.length > MAX_NAMED ? ` and ${others.length - MAX_NAMED} more` : "";
    const also = others.length > 0 ? ` (likewise ${others.slice(0, MAX_NAMED).join(", ")}${more})` : "";
    return { ...first, message: first.message + also };
  });
}

/** One file's findings, errors first. */
export function findingsOf(file: string, verdicts: readonly RuleResult[]): Finding[] {
  const ownName = `${quote(file)}: `;
  const textOf = ({ message }: Breach) => (message.startsWith(ownName) ? message.slice(ownName.length) : message);
  // A check that a fault prevented needs no finding while the model fails anyway. It does once the fault is excused.
  const fails = verdicts.some(({ severity, breaches }) => severity === "error" && breaches.length > 0);
  const findings = verdicts.flatMap(({ rule: { id, fix }, severity, breaches, obstacle }) => {
    if (obstacle && !fails) {
      const message = printable(`this rule could not be checked, as the model has a fault: ${textOf(obstacle)}`);
      const advice = "Repair the fault, or turn this rule off for the model in `overrides`.";
      return [{ file, rule: id, severity, message, fix: advice, node: null, tensor: null }];
    }
    return byOrigin(breaches).map((breach): Finding => {
      const { node = null, tensor = null } = breach;
      return { file, rule: id, severity, message: printable(textOf(breach)), fix, node, tensor };
    });
  });
  return findings.sort((a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity));
}
