/** Ops whose elements follow from their positions. Each is a formula over progressions. */
import * as D from "../../dims/index.ts";
import { dependsOnData, Fact } from "../../graph/fact.ts";
import { outputTypeIn } from "../../ops/elementwise/cast.ts";
import { ZERO_DELTA } from "../../ops/source/range.ts";
import type { View } from "../../plan/buffers.ts";
import { isFloat } from "../../tensor/dtype.ts";
import * as F from "../../tensor/formula.ts";
import {
  decline,
  FormulaOperands,
  type LateLowering,
  type Lowering,
  type Lowerings,
  requireType,
  type Site,
  withUnitAxes,
} from "../lowering.ts";
import { checked, firstOf, progression, spread } from "../views.ts";

interface SourceTerms {
  /** A view that broadcasts to the output. */
  of(view: View): F.Formula;
  /** The first element of a view. */
  first(view: View): F.Formula;
  /** The index along an axis of the output, as int64. A negative axis counts from the back. */
  position(axis: number, start?: D.Dim): F.Formula;
}

const pattern =
  (formulaOf: (site: Site, terms: SourceTerms) => F.Formula): Lowering =>
  (site) => {
    const { plan, output, outputShape } = site;
    const shape = outputShape();
    const { of, views } = new FormulaOperands(shape);
    const formula = formulaOf(site, {
      of,
      first: (view) => of(firstOf(view)),
      position(axis, start = 0) {
        const counted = axis < 0 ? axis + shape.length : axis;
        return of(spread(progression(plan, { count: shape[counted], start, step: 1 }), counted, shape));
      },
    });
    plan.requireFormula(formula);
    const result = output();
    plan.add({ kind: "pointwise", formula, inputs: views, output: result });
    return [result];
  };

/** The reference rounds once, which float32 matches only where the product is exact. */
const scaledPositions = pattern(({ op, input }, { first, position }) => {
  const dtype = op.dtype(0);
  if (isFloat(dtype) && (dtype !== "float32" || !Number.isInteger(Math.log2(Math.abs(op.float("delta"))))))
    decline("its kernel is exact only for float32 with a step that is a power of two");
  return F.add(first(input(0)), F.mul(F.cast(position(0), dtype), first(input(2))));
});

const fitsIndex = (dim: D.Dim) =>
  typeof dim === "number" ? Math.abs(dim) < 2 ** 31 : D.asSymbol(dim) !== undefined && !dependsOnData(dim);

/** A range of positions, by far the commonest case, is already a progression and needs no formula. */
const range: Lowering = (site) => {
  const { op, plan, outputShape } = site;
  const [start, step] = [0, 2].map((slot) => Fact.valuesOf(op.fact(slot))?.[0]);
  if (op.dtype(0) !== "int64" || start === undefined || step === undefined || ![start, step].every(fitsIndex))
    return scaledPositions(site);
  return [progression(plan, { count: outputShape()[0], start, step })];
};

/** A kernel counts the elements, as the ends may be floats, or integers beyond those of a dim. */
export const lateRange: LateLowering = (site) => {
  const { op, plan, input, read, settle } = site;
  requireType(op.dtype(0), (dtype) => dtype === "float32" || !isFloat(dtype));
  for (const slot of [0, 1, 2]) if (D.product(op.shape(slot)) !== 1) decline("it has to check the sizes of its inputs");
  const [start, limit, delta] = [0, 1, 2].map((slot) => firstOf(input(slot)));
  const step = op.fact(2).constant && op.float(2) !== 0 ? delta : checked(plan, delta, "nonZero", () => ZERO_DELTA);
  const output = plan.allocate("int64", []);
  plan.add({ kind: "extent", of: "range", start, limit, step, output });
  const [count] = read(output);
  op.atMost(count, Number.MAX_SAFE_INTEGER - 1, () => "the range has no end");
  settle([count]);
  return range(site) as readonly View[];
};

const trilu = pattern(({ op, input }, { of, first, position }) => {
  const k = op.has(1) ? Fact.valuesOf(op.fact(1))?.[0] : 0;
  // A plain comparison of two positions is the quickest form for an attention's mask.
  const [left, right] =
    k !== undefined && fitsIndex(k)
      ? [position(-1), position(-2, k)]
      : [F.sub(position(-1), position(-2)), first(input(1))];
  return F.select(op.flag("upper") ? F.le(right, left) : F.le(left, right), of(input(0)), 0);
});

const eyeLike = pattern(({ op }, { position }) => {
  const dtype = op.has("dtype") ? outputTypeIn(op, "dtype") : op.dtype(0);
  return F.cast(F.eq(F.sub(position(1), position(0)), op.int("k")), dtype);
});

const oneHot = pattern(({ op, input, outputShape }, { of, first, position }) => {
  requireType(op.dtype(0), (dtype) => !isFloat(dtype));
  const axis = op.axis(op.int("axis"), op.rank(0) + 1);
  const index = F.cast(of(withUnitAxes(input(0), axis)), "int64");
  const isHot = F.or(F.eq(index, position(axis)), F.eq(index, position(axis, D.neg(outputShape()[axis]))));
  const values = input(2);
  const second = D.sliceLayout(
    values,
    values.shape.findIndex((extent) => extent !== 1),
    1,
    1,
  );
  return F.select(isHot, first(second), first(values));
});

export const PATTERNS: Lowerings = { Range: range, Trilu: trilu, EyeLike: eyeLike, OneHot: oneHot };
