import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { CONTROL_RULES, inlineDecidedIf } from "../../passes/control/index.ts";
import { LAYOUT_RULES, REARRANGING_RULES } from "../../passes/layout/index.ts";
import { optimize } from "../../passes/optimize.ts";
import { PORTABLE_PASSES } from "../../passes/pipelines.ts";
import { SHAPE_RULES } from "../../passes/shapes/index.ts";
import * as D from "../../src/dims/index.ts";
import { layoutGraphs, layoutModel } from "../support/layout-graphs.js";
import { idiomGraphs, idiomModel } from "../support/layout-idioms.js";
import { assertSameResults, feedsFor, VALUE_RULES } from "../support/rules.js";

const LAYOUT = [...LAYOUT_RULES, ...REARRANGING_RULES];

const SIZES = [
  { a: 2, b: 3 },
  { a: 1, b: 1 },
  { a: 0, b: 2 },
  { a: 3, b: 0 },
  { a: 0, b: 0 },
];

/** The sizes at which a model runs: a -1 beside an empty axis, for one, has no answer. */
function validSizes(model) {
  const requirements = model.nodes.flatMap((node) => node.requirements);
  return SIZES.filter((sizes) =>
    requirements.every(({ relation, left, right }) => {
      const [x, y] = [left, right].map((dim) => D.evaluate(dim, new Map(Object.entries(sizes))));
      return { equal: x === y, atMost: x <= y, broadcasts: x === y || x === 1 || y === 1 }[relation];
    }),
  );
}

/** Gives the number of patches. */
function checkOn(description, passes) {
  const source = layoutModel(description);
  const { model, report } = optimize(source, { passes });
  model.checkEdges();
  expect(report.refusals).toEqual([]);
  expect(model.outputs.map(({ name }) => name)).toEqual(source.outputs.map(({ name }) => name));
  const sizes = report.patches.length > 0 ? validSizes(source) : [];
  for (const bound of sizes) assertSameResults(model, source, feedsFor(source, bound));
  return report.patches.length;
}

describe("on random graphs of layout ops", () => {
  const idle = ["inline-functions", "remove-dead", "spell-plainly"];
  const rules = PORTABLE_PASSES.flatMap(({ rules }) => rules).filter(
    (rule) =>
      !idle.includes(rule.name) &&
      ![...VALUE_RULES, ...LAYOUT, inlineDecidedIf, ...SHAPE_RULES, ...CONTROL_RULES].includes(rule),
  );

  test.each(rules)("$name keeps results and edges", (rule) => {
    let patches = 0;
    fc.assert(
      fc.property(layoutGraphs, (description) => {
        patches += checkOn(description, [rule]);
      }),
    );
    expect(patches).toBeGreaterThan(0);
  });

  test("all rules together keep results and edges", () => {
    fc.assert(fc.property(layoutGraphs, (description) => void checkOn(description)));
  });

  test("optimising twice changes nothing", () => {
    fc.assert(
      fc.property(layoutGraphs, (description) => {
        expect(optimize(optimize(layoutModel(description)).model).report.patches).toEqual([]);
      }),
    );
  });
});

test("each layout rule fires on random idioms, and together they keep results and end", () => {
  const fired = new Set();
  const passes = PORTABLE_PASSES.filter(({ name }) => ["clean", "layout", "merge", "rearrange"].includes(name));
  const models = fc.oneof({ arbitrary: idiomGraphs.map(idiomModel), weight: 4 }, layoutGraphs.map(layoutModel));
  const check = (source) => {
    // Of a model that can never run, the optimiser may find that it is invalid.
    fc.pre(validSizes(source).length > 0);
    const { model, report } = optimize(source, { passes });
    expect(report.refusals).toEqual([]);
    for (const { rule } of report.patches) fired.add(rule);
    for (const bound of validSizes(source)) assertSameResults(model, source, feedsFor(source, bound));
  };
  fc.assert(fc.property(models, check), { numRuns: 4 * fc.readConfigureGlobal().numRuns });
  expect(LAYOUT.map(({ name }) => name).filter((name) => !fired.has(name))).toEqual([]);
}, 60_000);
