/** Turns a plugin's rewrite rule into one whose mistakes name the plugin. */
import { PORTABLE_PASSES } from "../../passes/pipelines.ts";
import { rulesOf } from "../../passes/select.ts";
import { AnalysableModel } from "../analysis/index.ts";
import { Patch } from "../graph/patch.ts";
import type { Rule } from "../rewrite/rule.ts";
import { Vocabulary } from "../rewrite/vocabulary.ts";
import { type Blame, describe } from "./blame.ts";
import { blameFor, checkFields, formOf } from "./forms.ts";

/** `ownOperators` are the names of the operators that the plugin is about to add. */
export function guardRule(given: Rule, index: number, plugin: Blame, ownOperators: readonly string[]): Rule {
  const blame: Blame = blameFor(given, "rule", given?.name, index, plugin);
  const rule = checkFields(given, formOf(rulesOf(PORTABLE_PASSES)), ["name", "exact", "on", "rewrite"], blame);
  if (/[\s,]/.test(rule.name)) blame.fail("--only and --skip could not name it: leave out spaces and commas");
  if (rule.on !== "any") {
    if (!Array.isArray(rule.on) || rule.on.length === 0) blame.fail('on must be a list of op types, or "any"');
    const vocabulary = new Vocabulary(new AnalysableModel());
    for (const type of rule.on) if (!ownOperators.includes(type)) blame.run(() => vocabulary.check(String(type)));
  }
  return {
    ...rule,
    rewrite(node, patch) {
      const within = blame.within(`at ${node}`);
      const result = within.run(() => rule.rewrite(node, patch));
      if (!result || result instanceof Patch) return result;
      return within.fail(`it must return a patch, as patch.replace does, or nothing, but returned ${describe(result)}`);
    },
  };
}
