/** Two matrix products with a softmax between them. The scores exist only for a few queries at a time. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { AttentionSpec, Epilogue } from "../../../plan/kernel-calls.ts";
import { range } from "../../../tensor/shape.ts";
import { attendWithFewQueries } from "../attention/few-queries.ts";
import { emitManyQueries } from "../attention/many-queries.ts";
import { comparingWords } from "../attention/masks.ts";
import type { Schedule } from "../schedule.ts";
import { copy, widened } from "./pointwise.ts";

/** Transposes a mask that several heads share, so that the entries for a vector of queries are contiguous. */
function alongQueries(s: Schedule, view: View, isOn: D.Dim): View {
  const { shape, strides, dtype } = view;
  const axes = range(shape.length);
  const query = shape.length - 2;
  const isShared = axes.slice(0, query).some((axis) => strides[axis] === 0 && shape[axis] !== 1);
  if (!isShared || strides[query + 1] === 0 || strides[query] === 0 || strides[query] === 1) return view;
  const own = { ...view, shape: shape.map((extent, axis) => (strides[axis] === 0 ? D.min(extent, 1) : extent)) };
  const turned = s.packed(own, "along queries", (constant) => {
    const target = s.allocate(dtype, own.shape, { order: [...axes.toSpliced(query, 1), query], constant });
    copy(s, own, target, constant ? 1 : isOn);
    return target;
  });
  return { ...turned, shape, strides: turned.strides.map((stride, axis) => (strides[axis] === 0 ? 0 : stride)) };
}

/** The number of queries alone chooses between two methods. If it is symbolic, the launches of one get no tasks. */
export function attention(s: Schedule, given: AttentionSpec): void {
  const spec = { ...given, scores: comparingWords(given.scores), weights: comparingWords(given.weights) };
  const isFew = D.isLess(spec.queries.shape[spec.queries.shape.length - 2], s.target.lanes / 2 + 1);
  if (isFew !== 0) attendWithFewQueries(s, spec, isFew);
  if (isFew === 1) return;
  const isMany = D.sub(1, isFew);
  const [keys, values] = [spec.keys, spec.values].map((view) => widened(s, view, isMany));
  const [scores, weights] = [spec.scores, spec.weights].map(
    ({ formula, inputs }): Epilogue => ({ formula, inputs: inputs.map((view) => alongQueries(s, view, isMany)) }),
  );
  s.launch("attention", emitManyQueries, { ...spec, keys, values, scores, weights }, isMany);
}
