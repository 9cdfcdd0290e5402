/** Turns a plugin's lint rule into one whose mistakes name the plugin. */
import type { Breach } from "../lint/breach.ts";
import { type LintRule, SEVERITIES } from "../lint/rule.ts";
import { LINT_RULES } from "../lint/rules/index.ts";
import { choices } from "../suggest.ts";
import { type Blame, describe, isRecord } from "./blame.ts";
import { blameFor, checkFields, formOf } from "./forms.ts";

const REQUIRED = ["id", "severity", "description", "fix", "check"];
const NEEDS = ["files", "structure", "all"];

const isBreach = (breach: unknown): breach is Breach =>
  isRecord(breach) &&
  typeof breach.message === "string" &&
  [breach.node, breach.tensor, breach.origin].every((name) => name === undefined || typeof name === "string");

export function guardLintRule(given: LintRule, index: number, plugin: Blame): LintRule {
  const blame: Blame = blameFor(given, "lint rule", given?.id, index, plugin);
  const rule = checkFields(given, formOf(LINT_RULES), REQUIRED, blame);
  const requireOneOf = (field: string, value: string | undefined, allowed: readonly string[]) => {
    if (value && !allowed.includes(value))
      blame.fail(`${field} cannot be ${describe(value)}${choices(value, allowed)}`);
  };
  requireOneOf("severity", rule.severity, SEVERITIES);
  requireOneOf("needs", rule.needs, NEEDS);
  // A rule that stops half way has not looked at the model, so none of its errors may pass for an answer.
  const run = <T>(code: () => T) => blame.run(code, () => false);
  return {
    ...rule,
    check(...given) {
      const found = run(() => rule.check(...given));
      const wanted = "check must yield breaches or return a list of them, such as atNode(node, complaint)";
      if (!found?.[Symbol.iterator]) blame.fail(`${wanted}, but returned ${describe(found)}`);
      return run(() => [...found]).map((breach) =>
        isBreach(breach) ? breach : blame.fail(`${wanted}, but one is ${describe(breach)}`),
      );
    },
  };
}
