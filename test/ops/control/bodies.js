/** Builds nodes with bodies, and runs models while checking their facts. */
import { expect } from "vitest";
import { analyse } from "../../../src/analysis/index.ts";
import * as D from "../../../src/dims/index.ts";
import { Fact } from "../../../src/graph/fact.ts";
import { captureOp } from "../../../src/graph/op.ts";
import { interpret } from "../../../src/interpreter/interpreter.ts";
import { assertFactHolds, buildModel } from "../../support/graphs.js";
import { outputFacts } from "../literals.js";

/** A body whose inputs are undeclared. `build` gets the graph, the inputs, and a function from slots to captures. */
export function body(inputCount, build, options) {
  const inputs = Object.fromEntries(Array.from({ length: inputCount }, (_, slot) => [slot, Fact.unknown]));
  return buildModel(
    inputs,
    (g, given) => build(g, Object.values(given), (slot) => g.add(captureOp(slot), [])[0]),
    options,
  );
}

/** Runs a model, and checks that its facts are true. A symbol must be one number wherever it stands. */
export function runChecked(model, inputs) {
  analyse(model);
  const results = interpret(model, inputs);
  const facts = [...model.inputs.map(({ outlet }) => model.fact(outlet)), ...outputFacts(model)];
  const pairs = [...inputs, ...results].map((value, i) => [facts[i], value]);
  const sizes = new Map();
  for (const [{ shape = [] }, value] of pairs) {
    for (const [axis, dim] of shape.entries()) if (D.asSymbol(dim)) sizes.set(D.asSymbol(dim).key, value.shape[axis]);
  }
  for (const [fact, value] of pairs) {
    assertFactHolds(fact, value, sizes);
    if (fact.constant) expect(fact.constant.tensor().data).toEqual(value.data);
  }
  return results;
}
