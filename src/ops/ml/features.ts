/** Ops that select, join and rescale numeric features. */

import * as D from "../../dims/index.ts";
import { type Elements, isFloat, type Scalar } from "../../tensor/dtype.ts";
import * as F from "../../tensor/formula.ts";
import { range } from "../../tensor/shape.ts";
import { labelled } from "../axes.ts";
import type { OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { mapRows } from "../reduce/rows.ts";
import { numbersOf, oncePerOp, optionalList, requiredList } from "../tables.ts";
import { domain, sampleAxes, samplesOf } from "./scores.ts";

/** Input 0's shape, given that each list has one value, or one for each feature. */
function perFeature(op: OpContext, ...lists: { readonly length: number }[]): readonly D.Dim[] {
  const shape = op.shape(0);
  const complaint = (values: string, features: string) => `it has ${values} values for ${features} features`;
  for (const { length } of lists) if (length !== 1) op.equal(length, shape.at(-1) ?? 1, complaint);
  return shape;
}

/** The offsets and the scales. Each list has one value, or one for each feature. */
export const scalingOf = oncePerOp((op) =>
  ["offset", "scale"].map((name, neutral) => {
    const list = optionalList(op, name);
    return list?.size ? list.numbers() : [neutral];
  }),
);

const scaler: Definition = {
  type: "Scaler",
  domain,
  axes: sampleAxes,
  infer: (op) => [perFeature(op, ...scalingOf(op))],
  evaluate(op) {
    const [[offset, scale], x, y] = [scalingOf(op), op.tensor(0).numbers(), op.allocate()];
    // A tree that follows may split on the last bit, so the difference is rounded as onnxruntime rounds it.
    const round = op.dtype(0) === "float64" ? Number : Math.fround;
    const out = y.numbers();
    for (let i = 0; i < x.length; i++)
      out[i] = round(round(x[i]) - offset[i % offset.length]) * scale[i % scale.length];
    return [y];
  },
  flops: (op) => D.product([2, ...op.shape(0)]),
};

export const imputedOf = oncePerOp((op) => requiredList(op, "imputed_value_floats", "imputed_value_int64s"));

/** The value that an Imputer takes to be missing. */
export const replacedOf = (op: OpContext): number | bigint =>
  isFloat(imputedOf(op).dtype)
    ? op.float("replaced_value_float")
    : BigInt(op.attribute("replaced_value_int64", "int") ?? 0);

const imputer: Definition = {
  type: "Imputer",
  domain,
  axes: sampleAxes,
  infer(op) {
    const [imputed, dtype] = [imputedOf(op), op.dtype(0)];
    if (isFloat(imputed.dtype) !== isFloat(dtype)) op.fail(`it cannot impute ${imputed.dtype} values into ${dtype}`);
    return [perFeature(op, imputed.data)];
  },
  evaluate(op) {
    const { dtype, data: imputed } = imputedOf(op);
    const replaced = replacedOf(op);
    const x = op.tensor(0).cast(isFloat(dtype) ? op.dtype(0) : dtype).data;
    const isMissing = (value: Scalar) => value === replaced || Object.is(value, replaced);
    return [
      op.result(Array.from<Scalar, Scalar>(x, (value, i) => (isMissing(value) ? imputed[i % imputed.length] : value))),
    ];
  },
};

const NORMS = {
  MAX: (row: Float64Array) =>
    row.reduce((most, x) => (Number.isNaN(x) ? most : Math.max(most, x)), Number.NEGATIVE_INFINITY),
  L1: (row: Float64Array) => row.reduce((sum, x) => sum + Math.abs(x), 0),
  L2: (row: Float64Array) => Math.sqrt(row.reduce((sum, x) => sum + x * x, 0)),
};

export const normOf = (op: OpContext): keyof typeof NORMS => op.choice("norm", ["MAX", "L1", "L2"]);

const normalizer: Definition = {
  type: "Normalizer",
  domain,
  axes: sampleAxes,
  infer(op) {
    normOf(op);
    samplesOf(op);
    return [op.shape(0)];
  },
  evaluate(op) {
    const norm = NORMS[normOf(op)];
    const rows = mapRows(op.tensor(0).cast("float64"), [op.rank(0) - 1], (row) => {
      const divisor = norm(row);
      if (divisor !== 0) for (let i = 0; i < row.length; i++) row[i] /= divisor;
    });
    return [rows.cast("float32")];
  },
  flops: (op) => D.product([2, ...op.shape(0)]),
};

const binarizer: Definition = {
  type: "Binarizer",
  domain,
  formula: (op, x) => F.cast(F.lt(op.float("threshold"), isFloat(x.dtype) ? x : F.cast(x, "float64")), x.dtype),
};

const extractor: Definition = {
  type: "ArrayFeatureExtractor",
  domain,
  axes: sampleAxes,
  infer(op) {
    const shape = op.shape(0);
    if (shape.length === 0) op.fail("input X must have an axis of features");
    return [[...(shape.length === 1 ? [1] : shape.slice(0, -1)), D.product(op.shape(1))]];
  },
  evaluate(op) {
    const [{ data, shape }, indices] = [op.tensor(0), op.tensor(1).numbers()];
    const [features, count] = [shape[shape.length - 1], indices.length];
    for (const index of indices) {
      if (index < 0 || index >= features) op.fail(`index ${index} is out of range for ${features} features`);
    }
    const y = op.allocate();
    const out: Elements = y.data;
    for (let i = 0; i < y.size; i++) out[i] = data[Math.floor(i / count) * features + indices[i % count]];
    return [y];
  },
};

export function widthsOf(op: OpContext): number[] {
  const widths = [...numbersOf(op, "inputdimensions", op.inputCount)];
  return widths.every((width) => width >= 0) ? widths : op.fail("inputdimensions holds a negative size");
}

/** Each input is cut or padded with zeros to its stated width, as in onnxruntime. */
const vectorizer: Definition = {
  type: "FeatureVectorizer",
  domain,
  axes(op) {
    const slots = range(op.inputCount);
    return slots.every((slot) => op.rank(slot) > 1)
      ? labelled(
          slots.map(() => "n"),
          ["n"],
        )
      : [];
  },
  mixedTypes: true,
  infer(op) {
    const samples = range(op.inputCount)
      .map((slot) => (op.rank(slot) > 2 ? op.shape(slot)[0] : samplesOf(op, slot)[0]))
      .reduce((a, b) => op.equal(a, b, (left, right) => `one input has ${left} samples, and another ${right}`));
    return [[samples, D.sum(widthsOf(op))]];
  },
  evaluate(op) {
    const y = op.allocate();
    const [[samples, total], out] = [y.shape, y.numbers()];
    let start = 0;
    for (const [slot, width] of widthsOf(op).entries()) {
      const x = op.tensor(slot).cast("float32").numbers();
      const given = x.length / samples;
      for (let n = 0; n < samples; n++)
        out.set(x.subarray(n * given, n * given + Math.min(given, width)), n * total + start);
      start += width;
    }
    return [y];
  },
};

export const featureOps: Definition[] = [scaler, imputer, normalizer, binarizer, extractor, vectorizer];
