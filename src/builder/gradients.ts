import { InputError, quote } from "../errors.ts";
import { differentiate } from "../grad/differentiate.ts";
import { Fact } from "../graph/fact.ts";
import { isFloat } from "../tensor/dtype.ts";
import { adopt } from "./adopt.ts";
import { assemble } from "./assemble.ts";
import { Expression, requireExpression } from "./expression.ts";
import { requireFit } from "./literals.ts";
import type { Operand } from "./operator.ts";
import { expand, shape } from "./operators.ts";
import { constant } from "./sources.ts";

/** For each `x`, the gradient of sum(seed · y) with respect to it, with the seed held fixed. */
export function gradients(y: Expression, xs: readonly Expression[], seed: Operand = 1): Expression[] {
  if (!Array.isArray(xs)) throw new InputError("gradients takes a list of values second, as in `gradients(y, [x])`");
  for (const value of [y, ...xs]) {
    const { name, fact } = requireExpression(value, "each argument of gradients");
    if (!fact.dtype || !isFloat(fact.dtype)) {
      throw new InputError(`${quote(name)} is ${Fact.format(fact)}, but only floats have gradients`);
    }
  }
  const given = seed instanceof Expression ? seed : constant(seed, y.fact.dtype);
  const spread = expand(given, shape(y));
  requireFit(`the seed of ${quote(y.name)}`, y.fact, given.fact.shape?.length === 0 ? spread.fact : given.fact);
  const { model, values } = assemble([y, spread, ...xs]);
  const [of, start, ...wrt] = model.outputs.map(({ outlet }) => outlet);
  model.outputs = differentiate(model, of, wrt, start).map((outlet, index) => ({ name: `gradient_${index}`, outlet }));
  return adopt(model, values);
}
