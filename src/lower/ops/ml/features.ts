/** Ops that select, encode, join and rescale numeric features. */
import * as D from "../../../dims/index.ts";
import { categoriesOf } from "../../../ops/ml/encoders.ts";
import { imputedOf, normOf, replacedOf, scalingOf, widthsOf } from "../../../ops/ml/features.ts";
import type { View } from "../../../plan/buffers.ts";
import { isFloat } from "../../../tensor/dtype.ts";
import * as F from "../../../tensor/formula.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import { decline, type Lowering, type Lowerings, type Site, withUnitAxes } from "../../lowering.ts";
import { alongAxes, reshaped } from "../../views.ts";
import { asFloats, asSamples, compute, computeFloats, reduceRows, unlessNaN } from "./steps.ts";

/** A list with one value, or one for each feature, as a constant that broadcasts to the input. */
const perFeature = (site: Site, list: Tensor): View => site.constant(list.size === 1 ? list.reshape([]) : list);

const scaler: Lowering = (site) => {
  const lists = scalingOf(site.op).map((list) => perFeature(site, Tensor.from(list, undefined, "float32")));
  const scaled = (x: F.Formula, offset: F.Formula, scale: F.Formula) =>
    F.mul(F.sub(F.cast(x, "float32"), offset), scale);
  return [compute(site, site.output(), [site.input(0), ...lists], scaled)];
};

const imputer: Lowering = (site) => {
  const { op } = site;
  const imputed = imputedOf(op);
  const replaced = replacedOf(op);
  const filled = (x: F.Formula, value: F.Formula) =>
    Number.isNaN(replaced)
      ? unlessNaN(x, value)
      : F.select(F.eq(F.cast(x, imputed.dtype), F.constant(replaced, imputed.dtype)), value, x);
  return [compute(site, site.output(), [site.input(0), perFeature(site, imputed.cast(op.dtype(0)))], filled)];
};

/** Scales each row by a power of two, which keeps the sum of its squares within the range of float32. */
function withinRange(site: Site, rows: View): View {
  const largest = reduceRows(site, "max", rows, F.abs);
  return computeFloats(site, [rows, largest], (x, size) =>
    F.select(F.lt(2 ** 40, size), F.mul(x, 2 ** -80), F.select(F.lt(size, 2 ** -40), F.mul(x, 2 ** 90), x)),
  );
}

const normalizer: Lowering = (site) => {
  const norm = normOf(site.op);
  const given = asFloats(site, asSamples(site.input(0)));
  const rows = norm === "MAX" ? given : withinRange(site, given);
  const term = { MAX: (x: F.Formula) => unlessNaN(x, -Infinity), L1: F.abs, L2: (x: F.Formula) => F.mul(x, x) }[norm];
  const totals = reduceRows(site, norm === "MAX" ? "max" : "sum", rows, term);
  const output = site.output();
  compute(site, asSamples(output), [rows, totals], (x, total) =>
    F.select(F.eq(total, 0), x, F.div(x, norm === "L2" ? F.sqrt(total) : total)),
  );
  return [output];
};

/** The gather kernel counts a negative index from the end, which this op must refuse. */
const extractor: Lowering = ({ op, plan, input, output }) => {
  const features = op.shape(0).at(-1) as D.Dim;
  const indices = op.fact(1).constant?.tensor().numbers() ?? decline("its indices are not constant");
  if (!indices.every((index) => index >= 0 && D.knownAtMost(index + 1, features))) {
    decline("an index may be out of range");
  }
  const data = asSamples(input(0));
  const picks = new Map([[data.shape.length - 1, reshaped(plan, input(1), [indices.length])]]);
  const result = output();
  plan.add({ kind: "gather", input: alongAxes(data, picks), output: result });
  return [result];
};

const vectorizer: Lowering = (site) => {
  const output = site.output();
  const fill = (start: D.Dim, count: D.Dim) => D.sliceLayout(output, 1, start, count);
  let start = 0;
  for (const [slot, width] of widthsOf(site.op).entries()) {
    const x = asSamples(site.input(slot));
    const given = D.product(x.shape.slice(1));
    const count = D.min(given, width);
    const kept = D.sliceLayout(reshaped(site.plan, x, [x.shape[0], given]), 1, 0, count);
    compute(site, fill(start, count), [kept], (value) => F.cast(value, "float32"));
    compute(site, fill(D.add(start, count), D.sub(width, count)), [], () => F.constant(0, "float32"));
    start += width;
  }
  return [output];
};

/** float32 holds every integer below this size. */
const EXACT_INTEGERS = 2 ** 24;

/** Categories are compared as floats, a vector at a time. An integer that float32 rounds is too large to be one. */
const oneHotEncoder: Lowering = (site) => {
  const { op } = site;
  if (!op.flag("zeros")) decline("it has to refuse an unknown category");
  const { keys, positions } = categoriesOf(op);
  if (keys.numbers().some((key) => Math.abs(key) >= EXACT_INTEGERS)) decline("a category is too large for its kernel");
  // Of equal categories, only the last is ever chosen.
  const categories = Array.from(keys.numbers(), (key, at) => (positions.get(keys.get(at)) === at ? key : Number.NaN));
  const truncated = (x: F.Formula) => F.select(F.lt(x, 0), F.unary("ceil")(x), F.unary("floor")(x));
  const given = site.input(0);
  const values = isFloat(given.dtype) ? computeFloats(site, [given], truncated) : asFloats(site, given);
  const operands = [withUnitAxes(values, values.shape.length), site.constant(Tensor.from(categories))];
  return [compute(site, site.output(), operands, (value, category) => F.cast(F.eq(value, category), "float32"))];
};

export const FEATURES: Lowerings = {
  "ai.onnx.ml.Scaler": scaler,
  "ai.onnx.ml.Imputer": imputer,
  "ai.onnx.ml.Normalizer": normalizer,
  "ai.onnx.ml.ArrayFeatureExtractor": extractor,
  "ai.onnx.ml.FeatureVectorizer": vectorizer,
  "ai.onnx.ml.OneHotEncoder": oneHotEncoder,
};
