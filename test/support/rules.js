/** Runs a model before and after rules. */
import { countOps } from "../../passes/census.ts";
import { optimize } from "../../passes/optimize.ts";
import { FUSE_RULES, SIBLING_RULES, SIMPLIFY_RULES, WEIGHT_RULES } from "../../passes/value-rules.ts";
import * as D from "../../src/dims/index.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { assertClose } from "./close.js";
import { seededTensor } from "./tensors.js";

export const VALUE_RULES = [...SIMPLIFY_RULES, ...FUSE_RULES, ...WEIGHT_RULES, ...SIBLING_RULES];

export const opCounts = (model) => Object.fromEntries(countOps(model));

/** Inputs for an analysed model, with its symbols at these sizes. */
export const feedsFor = (model, sizes = {}) =>
  model.inputs.map(({ outlet }, seed) => {
    const { dtype, shape } = model.fact(outlet);
    const extents = shape.map((dim) => D.evaluate(dim, new Map(Object.entries(sizes))));
    return seededTensor(extents, { dtype, seed: seed + 1 });
  });

/** Throws unless two models give the very same values. */
export function assertSameResults(actual, expected, feeds) {
  const results = interpret(actual, feeds);
  for (const [index, wanted] of interpret(expected, feeds).entries()) {
    assertClose(results[index], wanted, { rtol: 0, atol: 0 });
  }
}

/** Applies rules, by default all, and checks the results at each set of sizes. Gives the new model. */
export function rewritten(source, passes, sizes = [{}]) {
  const { model } = optimize(source, { passes });
  for (const bound of sizes) assertSameResults(model, source, feedsFor(source, bound));
  return model;
}
