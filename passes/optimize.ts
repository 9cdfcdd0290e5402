import { Analysis, analyse, freezeInitializers } from "../src/analysis/index.ts";
import { quote } from "../src/errors.ts";
import type { Model } from "../src/graph/model.ts";
import { storedValue } from "../src/graph/op.ts";
import { Driver, type PatchRecord, type Refusal } from "../src/rewrite/driver.ts";
import type { Pass, Rule } from "../src/rewrite/rule.ts";
import { countOps } from "./census.ts";
import { dropUnusedFunctions, importForFunctions } from "./control/imports.ts";
import { refreshDeclarations } from "./declarations.ts";
import { PORTABLE_PASSES } from "./pipelines.ts";

export interface OptimizeOptions {
  /** Runs these in place of tgc's own passes. A rule counts as a pass by itself. */
  readonly passes?: readonly (Pass | Rule)[];
  /** Turns the inputs that have defaults into constants, so that they fold. Callers can then no longer feed them. */
  readonly freezeInitializers?: boolean;
}

export interface OptimizeReport {
  /** Nodes by op type, through bodies and function calls. Constants are data, and do not count. */
  readonly before: ReadonlyMap<string, number>;
  readonly after: ReadonlyMap<string, number>;
  readonly patches: readonly PatchRecord[];
  readonly refusals: readonly Refusal[];
  /** What the user could do to get a smaller model. */
  readonly notes: readonly string[];
}

/** Rewrites a model in place: analyse, run the passes to a fixed point, compact, check, and analyse again. */
export function rewrite(model: Model, passes: readonly Pass[]): Driver {
  analyse(model);
  const addedImports = importForFunctions(model);
  const driver = new Driver(model, new Analysis(model.functions));
  driver.toFixedPoint(passes);
  model.compact().checkEdges();
  dropUnusedFunctions(model, addedImports);
  analyse(model);
  return driver;
}

function adviseOnDefaults(model: Model): string[] {
  const held = model.inputs.filter(({ outlet }) => storedValue(model.node(outlet.node).op) && model.isRead(outlet));
  if (held.length === 0) return [];
  const name = quote(held[0].name);
  const subject =
    held.length === 1 ? `the initializer ${name} is` : `${held.length} initializers, such as ${name}, are`;
  return [
    `${subject} also among the inputs, and what a caller may override cannot be folded; ` +
      "if no caller does, --freeze-initializers makes such inputs constants",
  ];
}

/** A smaller model that computes the same. The argument stays as it was. */
export function optimize(source: Model, options: OptimizeOptions = {}): { model: Model; report: OptimizeReport } {
  const model = source.clone();
  if (options.freezeInitializers) freezeInitializers(model);
  const passes = options.passes?.map((item) => ("rules" in item ? item : { name: item.name, rules: [item] }));
  const { patches, refusals } = rewrite(model, passes ?? PORTABLE_PASSES);
  refreshDeclarations(model);
  const [before, after] = [countOps(source), countOps(model)];
  return {
    model,
    report: { before, after, patches, refusals: [...refusals.values()], notes: adviseOnDefaults(model) },
  };
}
