import { analyse, analyseForRewriting, freezeInitializers, tieAxes } from "../src/analysis/index.ts";
import { isStatic } from "../src/dims/index.ts";
import { quote } from "../src/errors.ts";
import type { Fact } from "../src/graph/fact.ts";
import { type Model, requireModel } from "../src/graph/model.ts";
import { storedValue } from "../src/graph/op.ts";
import { checkOptions, type OptionTable } from "../src/options.ts";
import { Driver, type PatchListener, type PatchRecord, type Refusal } from "../src/rewrite/driver.ts";
import type { Pass, Rule } from "../src/rewrite/rule.ts";
import { countOps, countWeights, tallyOps } from "./census.ts";
import { dropUnusedFunctions, importForFunctions } from "./control/imports.ts";
import { refreshDeclarations } from "./declarations.ts";
import { importForPlugins } from "./plugin-imports.ts";
import { holdAnnotations, holdTraining } from "./references.ts";
import { RULE_SELECTION, type RuleSelection, rulesOf, selectPasses } from "./select.ts";

export interface OptimizeOptions extends RuleSelection {
  /** Stops after this many patches. The same patches come in the same order on every run. */
  readonly maxPatches?: number;
  /** Turns the inputs that have defaults into constants, so that they fold. Callers can then no longer feed them. */
  readonly freezeInitializers?: boolean;
  /** Promises that axes of the inputs with one name always have one size, which lets more rules fire. */
  readonly tieAxes?: boolean;
}

export const OPTIMIZE_OPTIONS: OptionTable<OptimizeOptions> = {
  ...RULE_SELECTION,
  maxPatches: "number",
  freezeInitializers: "boolean",
  tieAxes: "boolean",
};

export interface OptimizeReport {
  /** Nodes by op type, through bodies and function calls. Constants are data, and do not count. */
  readonly before: ReadonlyMap<string, number>;
  readonly after: ReadonlyMap<string, number>;
  /** For each rule that fired, what it changed in those counts. */
  readonly opChanges: ReadonlyMap<string, ReadonlyMap<string, number>>;
  /** Whether a file of the model would hold other ops, or fewer bytes of weights. A patch may change neither. */
  readonly improved: boolean;
  /** The rules that were tried. */
  readonly rules: readonly Rule[];
  readonly patches: readonly PatchRecord[];
  readonly refusals: readonly Refusal[];
  /** What the user could do to get a smaller model, and what the result leaves out. */
  readonly notes: readonly string[];
}

/** Rewrites a model in place: analyse, run the passes to a fixed point, compact, check, and analyse again. */
export function rewrite(model: Model, passes: readonly Pass[], maxPatches?: number, onPatch?: PatchListener): Driver {
  const analysis = analyseForRewriting(model);
  const addedImports = importForFunctions(model);
  const dropUnusedImports = importForPlugins(model);
  const driver = new Driver(model, analysis, maxPatches, onPatch);
  driver.toFixedPoint(passes);
  model.compact().checkEdges();
  dropUnusedImports();
  dropUnusedFunctions(model, addedImports);
  analysis.run(model);
  return driver;
}

const hasFixedSizes = (fact: Fact | undefined) =>
  fact?.shape !== undefined && fact.shape.length > 0 && isStatic(fact.shape);

function adviseOnDefaults(model: Model): string[] {
  const held = model.inputs.filter(({ outlet }) => storedValue(model.node(outlet.node).op) && model.isRead(outlet));
  if (held.length === 0) return [];
  const name = quote(held[0].name);
  const subject =
    held.length === 1 ? `the initializer ${name} is` : `${held.length} initializers, such as ${name}, are`;
  return [
    `${subject} also among the inputs, and what a caller may override cannot be folded; ` +
      "if no caller does, tgc optimize --freeze-initializers (freezeInitializers in the library) makes them constants",
  ];
}

/** A smaller model that computes the same. The argument stays as it was. */
export function optimize(source: Model, options: OptimizeOptions = {}): { model: Model; report: OptimizeReport } {
  checkOptions("optimize", options, OPTIMIZE_OPTIONS);
  const model = requireModel(source).clone();
  return { model, report: optimizeInPlace(model, options) };
}

/** For a caller that has no more use for the model as it was. */
export function optimizeInPlace(model: Model, options: OptimizeOptions, onPatch?: PatchListener): OptimizeReport {
  const passes = selectPasses(options);
  const [before, bytesBefore] = [countOps(model), countWeights(model).bytes];
  if (options.freezeInitializers) freezeInitializers(model);
  const hasSetSizes = model.inputs.some(({ outlet }) => hasFixedSizes(model.outlet(outlet).given));
  if (options.tieAxes) tieAxes(model);
  const releases = [holdTraining(model), holdAnnotations(model)];
  const tally = tallyOps(model);
  const { patches, refusals } = rewrite(model, passes, options.maxPatches, (rule, effect) => {
    tally.onPatch(rule, effect);
    onPatch?.(rule, effect);
  });
  const notes = releases.flatMap((release) => release());
  refreshDeclarations(model, { hasSetSizes });
  // The facts so far assume nothing, and so have other symbols than the file's names for its axes.
  analyse(model);
  const after = countOps(model);
  const hasSameOps = before.size === after.size && [...before].every(([type, count]) => after.get(type) === count);
  const improved = !hasSameOps || countWeights(model).bytes < bytesBefore;
  notes.push(...adviseOnDefaults(model));
  return {
    before,
    after,
    opChanges: tally.byRule,
    improved,
    rules: rulesOf(passes),
    patches,
    refusals: [...refusals.values()],
    notes,
  };
}
