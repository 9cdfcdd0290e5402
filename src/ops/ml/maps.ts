/** Ops between tensors and maps. */
import * as D from "../../dims/index.ts";
import { Fact } from "../../graph/fact.ts";
import type { Elements, Scalar } from "../../tensor/dtype.ts";
import { range } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { type Dictionary, describeValue } from "../../tensor/value.ts";
import type { EvalContext, OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { parseNumber } from "../elementwise/number-text.ts";
import { checkKeys, oncePerOp, positionsOf, requiredList } from "../tables.ts";
import { domain, labelsOf, sampleAxes, samplesOf } from "./scores.ts";

function mapValue(op: EvalContext): Dictionary {
  const value = op.value(0);
  if (!(value instanceof Tensor) && value.kind === "map") return value;
  return op.fail(`input X must be a map, not ${describeValue(value)}`);
}

const keysOf = oncePerOp(labelsOf);

const zipMap: Definition = {
  type: "ZipMap",
  domain,
  // The output is a list with a map for each sample.
  axes: sampleAxes,
  infer(op) {
    const { dtype, size } = keysOf(op);
    const complaint = (labels: string, scores: string) => `it has ${labels} labels for ${scores} scores`;
    if (op.fact(0).shape) op.equal(size, samplesOf(op)[1], complaint);
    return [{ kind: "sequence", element: { kind: "map", dtype, element: Fact.tensor("float32", []) } }];
  },
  evaluate(op) {
    const [keys, scores] = [keysOf(op), op.tensor(0).numbers()];
    const items = range(scores.length / keys.size).map(
      (n): Dictionary => ({ kind: "map", keys, values: Tensor.from(scores.slice(n * keys.size, (n + 1) * keys.size)) }),
    );
    return [{ kind: "sequence", items }];
  },
};

const vocabularyOf = oncePerOp((op) => {
  const words = requiredList(op, "int64_vocabulary", "string_vocabulary");
  return { words, positions: positionsOf(words) };
});

/** A key that is not in the vocabulary is ignored, as scikit-learn and onnxruntime ignore it. */
const dictVectorizer: Definition = {
  type: "DictVectorizer",
  domain,
  dtypes: (op) => [op.fact(0).element?.dtype],
  infer(op) {
    const { words } = vocabularyOf(op);
    checkKeys(op, words);
    return [[1, words.size]];
  },
  evaluate(op) {
    const [{ keys, values }, y] = [mapValue(op), op.allocate()];
    const out: Elements = y.data;
    for (const [key, at] of positionsOf(keys)) {
      const position = vocabularyOf(op).positions.get(key);
      if (position !== undefined) out[position] = values.get(at);
    }
    return [y];
  },
};

const CAST_TYPES = { TO_FLOAT: "float32", TO_STRING: "string", TO_INT64: "int64" } as const;

const isSparse = (op: OpContext) => op.choice("map_form", ["DENSE", "SPARSE"]) === "SPARSE";

const castMap: Definition = {
  type: "CastMap",
  domain,
  dtypes: (op) => [CAST_TYPES[op.choice("cast_to", ["TO_FLOAT", "TO_STRING", "TO_INT64"])]],
  infer: (op) => [[1, isSparse(op) ? op.size(op.int("max_map")) : D.fresh("data")]],
  evaluate(op) {
    const [{ keys, values }, dtype] = [mapValue(op), op.outputType()];
    const converted = (value: Scalar) => {
      if (typeof value === "string") return dtype === "string" ? value : parseNumber(value, dtype === "int64");
      // Six decimals, and "0.f" in the gaps, are what onnxruntime writes.
      return dtype === "string" ? Number(value).toFixed(6) : value;
    };
    const entries = [...positionsOf(keys)].sort(([a], [b]) => (a < b ? -1 : 1));
    const size = isSparse(op) ? op.int("max_map") : entries.length;
    const row = new Array<Scalar>(size).fill(dtype === "string" ? "0.f" : 0);
    for (const [rank, [key, at]] of entries.entries()) {
      const position = isSparse(op) ? Number(key) : rank;
      if (position < 0 || position >= size) op.fail(`the key ${key} is out of range for a max_map of ${size}`);
      row[position] = converted(values.get(at));
    }
    return [Tensor.from(row, [1, size], dtype)];
  },
};

export const mapOps: Definition[] = [zipMap, dictVectorizer, castMap];
