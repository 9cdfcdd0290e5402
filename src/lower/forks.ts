/**
 * A fork is an If whose condition follows from the inputs' sizes or switches. Each combination of branches is a variant
 * of its own.
 */

import type { FactOf } from "../analysis/analysis.ts";
import { Analysis } from "../analysis/index.ts";
import { inputFacts } from "../analysis/inputs.ts";
import { contextOf } from "../analysis/node-context.ts";
import type { CheckedPremises } from "../analysis/premises.ts";
import type * as D from "../dims/index.ts";
import { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { isOp } from "../graph/op.ts";
import { isBoundBy } from "../plan/guards.ts";

export interface Fork {
  readonly node: Node;
  readonly condition: D.Dim;
}

/** The keys of the symbols that a run's inputs give values to. */
export const inputSymbols = (model: Model): Set<string> =>
  new Set(inputFacts(model).flatMap((fact) => Fact.symbolsOf(fact).map(({ key }) => key)));

/** The condition of an If that these symbols decide. */
function forkCondition(node: Node, factOf: FactOf, symbols: ReadonlySet<string>): D.Dim | undefined {
  const source = isOp(node.op, "If") ? node.inputs[0] : undefined;
  const [condition] = (source && Fact.valuesOf(factOf(source))) ?? [];
  return condition !== undefined && isBoundBy(symbols, condition) ? condition : undefined;
}

export function forksOf(model: Model, symbols: ReadonlySet<string>): Fork[] {
  return model.order().flatMap((node) => {
    const condition = forkCondition(node, (outlet) => model.fact(outlet), symbols);
    return condition === undefined ? [] : [{ node, condition }];
  });
}

/** An analysis that skips the branches of forks. A variant takes just one branch of each, and analyses that. */
export function analysisUpToForks(model: Model, premises: CheckedPremises): Analysis {
  const symbols = inputSymbols(model);
  const skips = (node: Node, factOf: FactOf) => forkCondition(node, factOf, symbols) !== undefined;
  return new Analysis(model.functions, { premises, triesCases: false, skips });
}

/** An analysed copy of a compact model, with a branch in place of each fork. `taken` has the value of each condition. */
export function withBranches(
  source: Model,
  forks: readonly Fork[],
  taken: readonly number[],
  premises: CheckedPremises,
): Model {
  const model = source.clone();
  const analysis = analysisUpToForks(model, premises);
  for (const [index, node] of forks.map(({ node }) => model.node(node.id)).entries()) {
    if (!model.has(node)) continue;
    const patch = analysis.builder(model, () => node.label);
    const branch = contextOf(model, node).body(taken[index] ? "then_branch" : "else_branch");
    patch.replaceAll(node, patch.inline(branch, [], node.captures)).apply();
  }
  analysis.run(model.compact());
  return model;
}
