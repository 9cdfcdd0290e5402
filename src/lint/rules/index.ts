import type { LintRule } from "../rule.ts";
import { CHANGE_RULES } from "./changes.ts";
import { DECLARATION_RULES } from "./declarations.ts";
import { FAULT_RULES } from "./faults.ts";
import { FUNCTION_RULES } from "./functions.ts";
import { NODE_RULES } from "./nodes.ts";
import { OPERATOR_RULES } from "./operators.ts";
import { POLICY_RULES } from "./policies.ts";
import { REPOSITORY_RULES } from "./repository.ts";
import { STRUCTURE_RULES } from "./structure.ts";
import { WASTE_RULES } from "./waste.ts";
import { WEIGHT_RULES } from "./weights.ts";

const rules: LintRule[] = [
  ...FAULT_RULES,
  ...STRUCTURE_RULES,
  ...OPERATOR_RULES,
  ...NODE_RULES,
  ...FUNCTION_RULES,
  ...DECLARATION_RULES,
  ...WEIGHT_RULES,
  ...WASTE_RULES,
  ...POLICY_RULES,
  ...CHANGE_RULES,
  ...REPOSITORY_RULES,
];

/** tgc's own rules, then those that plugins have added so far. Read it when it is needed, and keep no copy. */
export const LINT_RULES: readonly LintRule[] = rules;

export function addLintRule(rule: LintRule): void {
  rules.push(rule);
}
