/** Adds a plugin's operators, rewrite rules and lint rules to tgc's own, for the rest of the process. */
import { addPass, listRules } from "../../passes/select.ts";
import { quote } from "../errors.ts";
import type { LintRule } from "../lint/rule.ts";
import { addLintRule, LINT_RULES } from "../lint/rules/index.ts";
import type { Definition } from "../ops/definition.ts";
import { addDefinition, DEFINITIONS, nameOf } from "../ops/registry.ts";
import type { Rule } from "../rewrite/rule.ts";
import { Blame, describe, isRecord } from "./blame.ts";
import { checkFields, formOf } from "./forms.ts";
import { guardLintRule } from "./lint-rules.ts";
import { guardOperator } from "./operators.ts";
import { guardRule } from "./rules.ts";

export interface Plugin {
  /** Names the plugin in errors. */
  readonly name?: string;
  readonly operators?: readonly Definition[];
  readonly rules?: readonly Rule[];
  readonly lintRules?: readonly LintRule[];
}

const FORM = formOf([{ name: "", operators: [], rules: [], lintRules: [] } satisfies Required<Plugin>]);

/** What has been added so far. */
const added: { readonly plugin: Plugin; readonly blame: Blame }[] = [];

/** A module gives the parts of a plugin in its default export, as named exports, or in both ways. */
function unwrap(given: unknown): unknown {
  if (!isRecord(given) || !("default" in given)) return given;
  const inner = unwrap(given.default);
  const named = Object.entries(given).filter(([key]) => FORM.has(key));
  return isRecord(inner) ? { ...Object.fromEntries(named), ...inner } : inner;
}

const isSame = (a: Plugin, b: Plugin) =>
  a.operators === b.operators && a.rules === b.rules && a.lintRules === b.lintRules;

/** Refuses a name that is taken. `namesIn` gives the names of this kind that a plugin has. */
function requireNew(
  kind: string,
  taken: Iterable<string>,
  plugin: Plugin,
  namesIn: (plugin: Plugin) => readonly string[] | undefined,
  blame: Blame,
): void {
  const others = new Set(taken);
  const own = new Set<string>();
  for (const name of namesIn(plugin) ?? []) {
    if (own.has(name)) blame.fail(`it has two ${kind}s named ${quote(name)}: remove or rename one`);
    own.add(name);
    if (!others.has(name)) continue;
    const owner = added.find((other) => namesIn(other.plugin)?.includes(name))?.blame.place ?? "tgc";
    blame.fail(`${owner} already has the ${kind} ${quote(name)}, and a plugin cannot replace it: use another name`);
  }
}

/** Adds what a module exports. `source` is how the user named that module. */
export function addModule(exported: unknown, source?: string): void {
  const given = unwrap(exported);
  const name = source ?? (isRecord(given) && typeof given.name === "string" ? given.name : undefined);
  const blame: Blame = new Blame(name === undefined ? `plugin number ${added.length + 1}` : `plugin ${quote(name)}`);
  if (!isRecord(given))
    blame.fail(`it must be an object with operators, rules or lintRules, but is ${describe(given)}`);
  checkFields(given, FORM, [], blame);
  const plugin: Plugin = given;
  if (added.some((other) => isSame(other.plugin, plugin))) return;
  if (!(plugin.operators ?? plugin.rules ?? plugin.lintRules)) {
    blame.fail("it adds nothing: export a list of operators, rules or lintRules");
  }

  // Everything is checked before anything is added, so a plugin that is refused leaves no trace.
  const operators = Array.from(plugin.operators ?? [], (operator, index) => guardOperator(operator, index, blame));
  const ownNames = operators.map(nameOf);
  const rules = Array.from(plugin.rules ?? [], (rule, index) => guardRule(rule, index, blame, ownNames));
  const lintRules = Array.from(plugin.lintRules ?? [], (rule, index) => guardLintRule(rule, index, blame));
  const ruleNames = listRules().map(({ name }) => name);
  const lintIds = LINT_RULES.map(({ id }) => id);
  requireNew("operator", DEFINITIONS.keys(), plugin, (one) => one.operators?.map(nameOf), blame);
  requireNew("rule", ruleNames, plugin, (one) => one.rules?.map(({ name }) => name), blame);
  requireNew("lint rule", lintIds, plugin, (one) => one.lintRules?.map(({ id }) => id), blame);

  for (const operator of operators) addDefinition(operator);
  if (rules.length > 0) addPass({ name: blame.place, rules });
  for (const rule of lintRules) addLintRule(rule);
  added.push({ plugin, blame });
}

/**
 * Adds a plugin, or a module that exports one, to every function of the library and to `tgc/ort`. Call it before
 * loading a model. Adding the same plugin again changes nothing.
 */
export function addPlugin(plugin: Plugin | { readonly default: Plugin }): void {
  addModule(plugin);
}
