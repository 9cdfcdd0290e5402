import fc from "fast-check";
import { expect, test } from "vitest";
import { CONTROL_RULES, inlineDecidedIf } from "../../../passes/control/index.ts";
import { optimize } from "../../../passes/optimize.ts";
import { PORTABLE_PASSES } from "../../../passes/pipelines.ts";
import { SHAPE_RULES, shareSizes } from "../../../passes/shapes/index.ts";
import * as D from "../../../src/dims/index.ts";
import { InvalidModelError } from "../../../src/errors.ts";
import { interpret } from "../../../src/interpreter/interpreter.ts";
import { assertSameResults, feedsFor } from "../../support/rules.js";
import { sizeGraphs, sizeModel } from "../../support/size-graphs.js";

const RULES = [inlineDecidedIf, ...SHAPE_RULES, shareSizes, ...CONTROL_RULES];
const SIZES = [
  [2, 3],
  [1, 1],
  [3, 1],
  [1, 4],
  [0, 2],
  [3, 0],
  [0, 0],
].map(([a, b]) => ({ a, b }));

function runsAt(model, sizes) {
  const at = (dim) => D.evaluate(dim, new Map(Object.entries(sizes)));
  const fails = ({ relation, left, right }) => relation === "atMost" && at(left) > at(right);
  try {
    interpret(model, feedsFor(model, sizes));
  } catch (error) {
    if (error instanceof InvalidModelError) return false;
    throw error;
  }
  return !model.nodes.flatMap(({ requirements }) => requirements).some(fails);
}

function checked(source, passes) {
  const { model, report } = optimize(source, { passes });
  expect(report.refusals).toEqual([]);
  for (const sizes of SIZES) if (runsAt(source, sizes)) assertSameResults(model, source, feedsFor(source, sizes));
  return { model, report };
}

test("each rule for sizes and control flow fires on random graphs, and keeps the results", () => {
  const fired = new Set();
  fc.assert(
    fc.property(sizeGraphs, (steps) => {
      for (const { rule } of checked(sizeModel(steps), RULES).report.patches) fired.add(rule);
    }),
  );
  expect(RULES.map(({ name }) => name).filter((name) => !fired.has(name))).toEqual([]);
});

test("all exact rules together keep the results, and leave nothing for a second run", () => {
  const passes = PORTABLE_PASSES.map(({ name, rules }) => ({ name, rules: rules.filter(({ exact }) => exact) }));
  fc.assert(
    fc.property(sizeGraphs, (steps) => {
      expect(optimize(checked(sizeModel(steps), passes).model, { passes }).report.patches).toEqual([]);
    }),
  );
});
