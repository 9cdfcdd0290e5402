/** Ops whose elements follow from their positions. Each is a formula over progressions. */
import * as D from "../../dims/index.ts";
import { Fact } from "../../graph/fact.ts";
import { pointwise, progression, supportsFormula, type View } from "../../backends/cpu/index.ts";
import { outputTypeIn } from "../../ops/elementwise/cast.ts";
import { isFloat } from "../../tensor/dtype.ts";
import * as F from "../../tensor/formula.ts";
import { spread } from "./indexing.ts";
import { type Lowering, type Lowerings, Operands, type Site, withUnitAxes } from "../lowering.ts";

interface Terms {
  /** A view that broadcasts to the output. */
  of(view: View): F.Formula;
  /** The first element of a view. */
  first(view: View): F.Formula;
  /** The index along an axis of the output, as int64. A negative axis counts from the back. */
  position(axis: number, start?: D.Dim): F.Formula;
}

const pattern =
  (formulaOf: (site: Site, terms: Terms) => F.Formula | undefined): Lowering =>
  (site) => {
    const { schedule, output, outputShape } = site;
    const shape = outputShape();
    const { of, views } = new Operands(shape);
    const formula = formulaOf(site, {
      of,
      first: (view) => of({ ...view, shape: [], strides: [] }),
      position(axis, start = 0) {
        const counted = axis < 0 ? axis + shape.length : axis;
        return of(spread(progression(schedule, { count: shape[counted], start, step: 1 }), counted, shape));
      },
    });
    if (!formula || !supportsFormula(formula)) return undefined;
    const result = output();
    pointwise(schedule, { formula, inputs: views, output: result });
    return [result];
  };

/** The reference rounds once, which float32 matches only where the product is exact. */
const scaledPositions = pattern(({ op, input }, { first, position }) => {
  const dtype = op.dtype(0);
  if (isFloat(dtype) && (dtype !== "float32" || !Number.isInteger(Math.log2(Math.abs(op.float("delta"))))))
    return undefined;
  return F.add(first(input(0)), F.mul(F.cast(position(0), dtype), first(input(2))));
});

const fitsIndex = (dim: D.Dim) => (typeof dim === "number" ? Math.abs(dim) < 2 ** 31 : D.asSymbol(dim) !== undefined);

/** Positions, by far the commonest range, are a progression as they stand. */
const range: Lowering = (site) => {
  const { op, schedule, outputShape } = site;
  const [start, step] = [0, 2].map((slot) => Fact.valuesOf(op.fact(slot))?.[0]);
  if (op.dtype(0) !== "int64" || start === undefined || step === undefined || ![start, step].every(fitsIndex))
    return scaledPositions(site);
  return [progression(schedule, { count: outputShape()[0], start, step })];
};

const trilu = pattern(({ op, input }, { of, first, position }) => {
  const [diagonal, k] = [F.sub(position(-1), position(-2)), op.has(1) ? first(input(1)) : 0];
  return F.select(op.flag("upper") ? F.le(k, diagonal) : F.le(diagonal, k), of(input(0)), 0);
});

const eyeLike = pattern(({ op }, { position }) => {
  const dtype = op.has("dtype") ? outputTypeIn(op, "dtype") : op.dtype(0);
  return F.cast(F.eq(F.sub(position(1), position(0)), op.int("k")), dtype);
});

const oneHot = pattern(({ op, input, outputShape }, { of, first, position }) => {
  if (isFloat(op.dtype(0))) return undefined;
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
