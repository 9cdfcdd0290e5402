import { Analysis, analyse } from "../src/analysis/index.ts";
import type { Model } from "../src/graph/model.ts";
import { Driver, type PatchRecord, type Refusal } from "../src/rewrite/driver.ts";
import type { Pass, Rule } from "../src/rewrite/rule.ts";
import { countOps } from "./census.ts";
import { PORTABLE_PASSES } from "./pipelines.ts";

export interface OptimizeOptions {
  /** Runs these in place of tgc's own passes. A rule counts as a pass by itself. */
  readonly passes?: readonly (Pass | Rule)[];
}

export interface OptimizeReport {
  /** Nodes by op type, through bodies and function calls. Constants are data, and do not count. */
  readonly before: ReadonlyMap<string, number>;
  readonly after: ReadonlyMap<string, number>;
  readonly patches: readonly PatchRecord[];
  readonly refusals: readonly Refusal[];
}

/** Rewrites a model in place: analyse, run the passes to a fixed point, compact, check, and analyse again. */
export function rewrite(model: Model, passes: readonly Pass[]): Driver {
  analyse(model);
  const driver = new Driver(model, new Analysis(model.functions));
  driver.toFixedPoint(passes);
  model.compact().checkEdges();
  analyse(model);
  return driver;
}

/** A smaller model that computes the same. The argument stays as it was. */
export function optimize(source: Model, options: OptimizeOptions = {}): { model: Model; report: OptimizeReport } {
  const model = source.clone();
  const passes = options.passes?.map((item) => ("rules" in item ? item : { name: item.name, rules: [item] }));
  const { patches, refusals } = rewrite(model, passes ?? PORTABLE_PASSES);
  const report = { before: countOps(source), after: countOps(model), patches, refusals: [...refusals.values()] };
  return { model, report };
}
