/** Ops that lay tensors side by side. */

import * as D from "../../dims/index.ts";
import { type Complaint, dependsOnData } from "../../graph/fact.ts";
import { range } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { axisByAxis, EACH, labelled, WHOLE } from "../axes.ts";
import { concrete, ifDetermined, known, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { concatenate } from "./copy.ts";

/** The size that the parts share on an axis other than the joined one. `lengths` are their sizes along that one. */
function sharedSize(
  op: OpContext,
  sizes: readonly D.Dim[],
  lengths: readonly D.Dim[],
  complaint: (part: number) => Complaint,
): D.Dim {
  const isFilled = lengths.map((length) => D.knownAtMost(1, length));
  // Failing a part that is sure to be filled, the last is the likeliest, as a cache comes before what is added to it.
  const likeliest = lengths.findLastIndex((length) => length !== 0);
  const first = isFilled.includes(true) ? isFilled.indexOf(true) : Math.max(likeliest, 0);
  let shared = sizes[first];
  const doubtful: number[] = [];
  for (const [part, size] of sizes.entries()) {
    // An empty part with a size of 0 is no reason to assume that the result is empty too.
    const isPlaceholder = lengths[part] === 0 && size === 0;
    if (isFilled[part] || (!isPlaceholder && op.assumeEqual(shared, size, complaint(part))))
      shared = op.equal(shared, size, complaint(part));
    else if (lengths[part] !== 0) doubtful.push(part);
    else if (D.knownDifferent(shared, size)) op.lapse(complaint(part)(D.format(shared), D.format(size)));
  }
  if (doubtful.length === 0) return shared;
  // Which part gives the size depends on which are empty. A formula for that would swell every size after it.
  const isEmpty = () => `part ${first} is empty, and so does not give the result's other sizes`;
  if (!op.assumeAtMost(1, lengths[first], isEmpty)) return D.fresh("data");
  for (const part of doubtful) {
    const isPresent = D.min(lengths[part], 1);
    op.equal(D.mul(isPresent, shared), D.mul(isPresent, sizes[part]), complaint(part));
  }
  return shared;
}

/**
 * The shape of parts laid along an axis. They must agree on every other axis, except that a part with nothing along
 * the joined one is passed over, as in onnxruntime: an empty cache is often fed with a batch of 1.
 */
export function concatenatedShape(op: OpContext, parts: readonly (readonly D.Dim[])[], axis: number): D.Dim[] {
  const rank = parts[0].length;
  for (const [index, part] of parts.entries()) {
    if (part.length !== rank) op.fail(`part ${index} has ${part.length} axes, but part 0 has ${rank}`);
  }
  const lengths = parts.map((part) => part[axis]);
  return parts[0].map((size, other) => {
    if (other === axis) return D.sum(lengths);
    const sizes = parts.map((part) => part[other]);
    if (sizes.every((own) => D.equals(own, size))) return size;
    const complaint = (part: number) => (a: string, b: string) =>
      `the parts may differ only along axis ${axis}, but along axis ${other}, ${a} meets ${b} in part ${part}`;
    return sharedSize(op, sizes, lengths, complaint);
  });
}

function concatRank(op: OpContext): number {
  if (op.inputCount === 0) op.fail("it has no inputs");
  return known(op.facts().find(({ shape }) => shape)?.shape).length;
}

/** The axis of a Concat, counted from the front. */
export const concatAxis = (op: OpContext): number => op.axis(op.int("axis", 1), concatRank(op));

function tiledShape(op: OpContext): D.Dim[] {
  const repeats = ifDetermined(() => op.dims("repeats")) ?? op.shape(0).map(() => D.fresh("value"));
  return op.shape(0, repeats.length).map((dim, axis) => D.mul(dim, op.size(repeats[axis])));
}

export const joins: Definition[] = [
  {
    type: "Concat",
    // Runtimes pass over an empty part whatever its other sizes, and ONNX does not.
    misleadsInference(op, output) {
      const axis = concatAxis(op);
      return op.facts().some(({ shape }) => shape?.some((dim, i) => i !== axis && D.knownDifferent(dim, output[i])));
    },
    moves: "all",
    axes(op) {
      const [axes, joined] = [range(concatRank(op)), concatAxis(op)];
      const parts = range(op.inputCount).map(() => axes);
      return labelled(parts, [axes], { passage: (axis) => (axis === joined ? WHOLE : EACH) });
    },
    axisParameters: (op) => [{ kind: "axis", name: "axis", axis: concatAxis(op) }],
    infer(op) {
      const rank = concatRank(op);
      const parts = range(op.inputCount).map((slot) => op.fact(slot).shape ?? op.shape(slot, rank));
      return [concatenatedShape(op, parts, concatAxis(op))];
    },
    evaluate: (op) => [concatenate(op.tensors(), concatAxis(op))],
    gradient(op, g, { inputs, dy }) {
      const axis = concatAxis(op);
      const parts = g.ops("Split", [dy, g.sizes(inputs.map((x) => g.shape(x)[axis]))], { axis }, inputs.length);
      return parts.map((part) => () => part);
    },
  },
  {
    type: "Tile",
    countInputs: [1],
    shapeInputs: ["repeats"],
    axes: (op) => axisByAxis(op, (axis) => (op.dims("repeats")[axis] === 1 ? EACH : WHOLE)),
    axisParameters: (op) => [{ kind: "entries", name: "repeats", lists: [op.ints("repeats")], neutral: 1 }],
    gradient(op, g, { dy }) {
      const [shape, repeats] = [op.shape(0), op.dims("repeats")];
      if (repeats.some(dependsOnData)) return undefined;
      const split = (counts: readonly D.Dim[]) => shape.flatMap((size, axis) => [counts[axis], size]);
      return [() => g.sumTo(g.reshape(dy, split(repeats)), split(shape.map(() => 1)))];
    },
    moves: [0],
    infer: (op) => [tiledShape(op)],
    evaluate(op) {
      const [x, repeats] = [op.tensor(0), concrete(op.dims("repeats"))];
      const shape = x.shape.flatMap((size, axis) => [repeats[axis], size]);
      const strides = x.strides.flatMap((stride) => [0, stride]);
      return [new Tensor(x.dtype, shape, x.storage, strides, x.offset).reshape(op.outputShape())];
    },
  },
];
