/** Repairs the findings whose fix keeps a model's results. The optimiser makes the change, and `verify` checks it. */

import { optimize } from "../../passes/optimize.ts";
import type { RuleSelection } from "../../passes/select.ts";
import { InputError, quote, type TgcError } from "../errors.ts";
import { joinBytes } from "../formats/bytes.ts";
import { DataFileWriter } from "../formats/data-files.ts";
import { loadWith } from "../formats/load.ts";
import { encoderFor, save } from "../formats/save.ts";
import type { Model, Port } from "../graph/model.ts";
import { graphsOf } from "../graph/op.ts";
import { optimizeAndVerify } from "../verify/blame.ts";
import type { Breach } from "./breach.ts";
import { check, type RuleResult, severityOf, withoutIgnored } from "./check.ts";
import type { FileConfig } from "./configs.ts";
import { LINT_RULES } from "./rules/index.ts";
import { attempt, examine, type Subject } from "./subject.ts";

/** The optimiser's rules for each kind of repair. Its clean-up, and saving the model, do the rest. */
const REPAIRS = {
  tidy: { only: ["remove-dead", "merge-equal"] },
  optimize: { exact: true },
} satisfies Record<string, RuleSelection>;

/** The rules whose repair removes a node or a weight. */
const REMOVALS = ["unused-weight", "dead-node", "duplicate-weight"];

/** The nodes and weights that a repair would remove, but that the config excuses: the team wants them. */
function excusedNames(subject: Subject, config: FileConfig): Set<string | undefined> {
  const excused = LINT_RULES.filter(({ id }) => REMOVALS.includes(id)).flatMap((rule) => {
    const all = [...rule.check(subject, { policy: config.policy })];
    const reported = new Set<Breach>(severityOf(rule, config) ? withoutIgnored(rule, config, all) : []);
    return all.filter((breach) => !reported.has(breach));
  });
  return new Set(excused.map(({ node, tensor }) => node ?? tensor));
}

/** Outputs that keep the named nodes and weights in the model while it is rewritten. */
function portsThatKeep(model: Model, names: ReadonlySet<string | undefined>): Port[] {
  return model.nodes
    .filter(({ label, outputs }) => names.has(label) || names.has(outputs[0]?.name))
    .flatMap(({ outputs }) => outputs)
    .flatMap(({ id, name }) => (name === undefined || model.isOutput(id) ? [] : [{ name, outlet: id }]));
}

/** The model as a reader of its file would see it. */
function examineAsSaved(model: Model, file: string): Promise<Subject> {
  const data = new DataFileWriter("data");
  const bytes = joinBytes(encoderFor(file)(model, data));
  return examine(bytes, { externalData: { [data.location]: joinBytes(data.parts) } });
}

/** Which findings are reason enough to rewrite a file. */
type FixScope = "all" | "errors";

export interface Repair {
  /** The rules that the model no longer breaks, or breaks less. */
  readonly rules: readonly string[];
  /** Data files that the model no longer needs. */
  readonly unneeded: readonly string[];
}

async function repair(file: string, subject: Subject, config: FileConfig, extent: FixScope) {
  const verdicts = check(subject, config);
  const wanted = verdicts.filter(
    ({ rule, severity, breaches }) => rule.repair && breaches.length > 0 && (extent === "all" || severity === "error"),
  );
  if (wanted.length === 0) return undefined;
  const selection = REPAIRS[wanted.some(({ rule }) => rule.repair === "optimize") ? "optimize" : "tidy"];
  const source = await loadWith(file, {});
  const excused = excusedNames(subject, config);
  const outputCount = source.outputs.length;
  source.outputs = [...source.outputs, ...portsThatKeep(source, excused)];
  const { model, report } = optimize(source, selection);
  model.outputs = model.outputs.slice(0, outputCount);
  if (!report.improved && wanted.every(({ rule }) => rule.repair === "optimize")) return undefined;

  const nodes = graphsOf(model).flatMap((graph) => graph.nodes);
  const left = new Set(nodes.flatMap(({ label, outputs }) => [label, ...outputs.map(({ name }) => name)]));
  const lost = [...excused].find((name) => !left.has(name));
  if (lost !== undefined) throw new InputError(`that would remove ${quote(lost)}, which the config excuses`);

  const after = check(await examineAsSaved(model, file), config);
  const countIn = (list: readonly RuleResult[], id: string) =>
    list.find(({ rule }) => rule.id === id)?.breaches.length ?? 0;
  const worse = after.find(
    ({ rule, severity, breaches }) => severity !== "note" && breaches.length > countIn(verdicts, rule.id),
  );
  if (worse) throw new InputError(`the result would break the rule ${worse.rule.id}`);
  const rules = wanted
    .filter(({ rule, breaches }) =>
      rule.repair === "optimize" ? report.improved : countIn(after, rule.id) < breaches.length,
    )
    .map(({ rule }) => rule.id);
  if (rules.length === 0) return undefined;

  // The optimiser gives the same result on every run, so this verifies the model above.
  const { verification } = await optimizeAndVerify(source, selection);
  if (!verification.same) {
    throw new InputError(
      `the result is ${verification.status} when verified; \`tgc optimize --exact --verify\` says why`,
    );
  }
  return { rules, unneeded: (await save(model, file)).unneeded };
}

/** Rewrites the file in place. Undefined if there is nothing to repair, and an error if the file has to stay as it is. */
export const fixFile = (
  file: string,
  subject: Subject,
  config: FileConfig,
  extent: FixScope,
): Promise<Repair | TgcError | undefined> => attempt(() => repair(file, subject, config, extent));
