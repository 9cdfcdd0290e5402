/**
 * Random ops without a seed. Each is a formula over uniform numbers. One with a seed must give the interpreter's very
 * numbers, and so is left to it.
 */
import * as D from "../../dims/index.ts";
import { outputTypeIn } from "../../ops/elementwise/cast.ts";
import type { View } from "../../plan/buffers.ts";
import type { DType } from "../../tensor/dtype.ts";
import * as F from "../../tensor/formula.ts";
import { decline, FormulaOperands, type Lowering, type Lowerings, requireType, type Site } from "../lowering.ts";

interface Draws {
  /** Each call gives other float32 numbers, spread evenly over [0, 1). */
  uniform(): F.Formula;
  of(view: View): F.Formula;
  readonly dtype: DType;
}

const drawing =
  (formulaOf: (site: Site, draws: Draws) => F.Formula): Lowering =>
  (site) => {
    const { op, plan, output, outputShape, randomKey } = site;
    if (op.has("seed")) decline("it has a seed, whose numbers only the interpreter gives");
    const shape = outputShape();
    const { of, views } = new FormulaOperands(shape);
    function uniform(): F.Formula {
      const numbers = plan.allocate("float32", [D.product(shape)]);
      plan.add({ kind: "random", key: randomKey(), output: numbers });
      return of({ ...numbers, ...D.denseLayout(shape) });
    }
    const dtype = op.has("dtype") ? outputTypeIn(op, "dtype") : op.dtype(0);
    const formula = F.cast(formulaOf(site, { uniform, of, dtype }), dtype);
    plan.requireFormula(formula);
    const result = output();
    plan.add({ kind: "pointwise", formula, inputs: views, output: result });
    return [result];
  };

/** By the Box-Muller transform. */
const normal = drawing(({ op }, { uniform }) => {
  const radius = F.sqrt(F.mul(-2, F.log(F.sub(1, uniform()))));
  const standard = F.mul(radius, F.unary("cos")(F.mul(2 * Math.PI, uniform())));
  return F.add(F.mul(standard, op.float("scale")), op.float("mean"));
});

/** `high` is left out, so a value that rounds up to it wraps round to `low`. */
const even = drawing(({ op }, { uniform, dtype }) => {
  const [low, high] = [op.float("low"), op.float("high")];
  const share = uniform();
  // high - low may be too large for a float.
  const value = F.min(
    F.max(F.add(F.mul(F.sub(1, share), low), F.mul(share, high)), Math.min(low, high)),
    Math.max(low, high),
  );
  return F.select(F.eq(F.cast(F.cast(value, dtype), "float32"), high), low, value);
});

const coin = drawing(({ op, input }, { uniform, of }) => {
  requireType(op.dtype(0));
  return F.lt(uniform(), F.cast(of(input(0)), "float32"));
});

export const RANDOM: Lowerings = {
  RandomNormal: normal,
  RandomNormalLike: normal,
  RandomUniform: even,
  RandomUniformLike: even,
  Bernoulli: coin,
};
