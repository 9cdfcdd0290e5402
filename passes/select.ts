/** Choosing which rules run. */
import { InputError, quote } from "../src/errors.ts";
import { checkOptions, type OptionTable } from "../src/options.ts";
import type { Pass, Rule } from "../src/rewrite/rule.ts";
import { didYouMean } from "../src/suggest.ts";
import { keepingQuantisation } from "./keep-quantization.ts";
import { PORTABLE_PASSES } from "./pipelines.ts";

export interface RuleSelection {
  /** Runs these in place of the passes of tgc and its plugins. A rule counts as a pass by itself. */
  readonly passes?: readonly (Pass | Rule)[];
  /** The names of the rules to run, where not all are wanted. */
  readonly only?: readonly string[];
  /** The names of rules to leave out. */
  readonly skip?: readonly string[];
  /** Leaves out the rules after which floats may round differently. */
  readonly exact?: boolean;
  /** Leaves every QuantizeLinear and DequantizeLinear where it is. */
  readonly keepQuantization?: boolean;
}

export const RULE_SELECTION: OptionTable<RuleSelection> = {
  passes: "list",
  only: "list",
  skip: "list",
  exact: "boolean",
  keepQuantization: "boolean",
};

/** Each rule once, in the order in which they first run. */
export const rulesOf = (passes: readonly Pass[]): Rule[] => [
  ...new Map(passes.flatMap(({ rules }) => rules).map((rule) => [rule.name, rule])).values(),
];

/** tgc's own passes, then one for each plugin that has rules. */
const usualPasses = [...PORTABLE_PASSES];

export function addPass(pass: Pass): void {
  usualPasses.push(pass);
}

export function selectPasses(selection: RuleSelection): Pass[] {
  const { passes = usualPasses, only, skip = [], exact, keepQuantization } = selection;
  const all = passes.map((item) => ("rules" in item ? item : { name: item.name, rules: [item] }));
  const known = new Map(rulesOf(all).map((rule) => [rule.name, rule]));
  for (const name of [...(only ?? []), ...skip].filter((name) => !known.has(name))) {
    const help = didYouMean(name, known.keys()) || "; tgc optimize --list-rules names them all";
    throw new InputError(`there is no rule ${quote(name)}${help}`);
  }
  for (const name of only ?? []) {
    if (skip.includes(name)) throw new InputError(`the rule ${quote(name)} is both chosen and skipped; keep one`);
    if (exact && !known.get(name)?.exact) {
      throw new InputError(`the rule ${quote(name)} may change how floats round, so it is not among the exact rules`);
    }
  }
  const isWanted = (rule: Rule) =>
    (only?.includes(rule.name) ?? true) && !skip.includes(rule.name) && (rule.exact || !exact);
  const guarded = (rule: Rule) => (keepQuantization ? keepingQuantisation(rule) : rule);
  return all
    .map((pass) => ({ ...pass, rules: pass.rules.filter(isWanted).map(guarded) }))
    .filter(({ rules }) => rules.length > 0);
}

/** The rules that `optimize` would run. */
export function listRules(selection: RuleSelection = {}): Rule[] {
  checkOptions("listRules", selection, RULE_SELECTION);
  return rulesOf(selectPasses(selection));
}
