/** Ops that keep the elements and their order. */

import * as D from "../../dims/index.ts";
import { dependsOnData, type Fact } from "../../graph/fact.ts";
import { range } from "../../tensor/shape.ts";
import { type AxisLabel, type AxisMap, labelled } from "../axes.ts";
import { ifDetermined, known, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { reshapedAxes } from "../implied-axes.ts";

/** A dim that is 0 wherever a Reshape without `allowzero` fails for its count of elements, and otherwise 1. */
function succeeds(input: D.Dims, entries: D.Dims): D.Dim {
  const sizes = entries.map((entry, axis) =>
    entry === -1 ? 1 : D.select(D.isEqual(entry, 0), input[axis] ?? 0, entry),
  );
  const count = D.product(sizes);
  return entries.includes(-1) ? D.min(count, 1) : D.isEqual(count, D.product(input));
}

/**
 * Whether a computed entry is the size of its axis. One that comes to 0 copies the input's size, as a written 0 does.
 * That does no harm where the input's size is then 0 too, or where the Reshape then fails.
 */
function neverCopies(op: OpContext, input: D.Dims | undefined, entries: D.Dims, axis: number): boolean {
  const entry = entries[axis];
  const complaint = () => `entry ${axis} of the computed target is 0, where the input's size is not`;
  if (!input) return op.assumeAtMost(1, entry, complaint);
  const least = D.min(input[axis] ?? 1, 1);
  if (D.equals(entry, input[axis] ?? 1) || op.assumeAtMost(least, entry, complaint)) return true;
  // Beyond the input's axes there is nothing to copy, so there a 0 always fails.
  const areSizes = entries.every((other) => other === -1 || D.knownAtMost(0, other));
  const ifItRuns = () => (areSizes ? D.min(least, succeeds(input, entries)) : undefined);
  const whereItRuns = axis < input.length ? ifDetermined(ifItRuns) : 0;
  if (whereItRuns === undefined || !op.assumeAtMost(whereItRuns, entry, complaint)) return false;
  op.atMost(least, entry, complaint);
  return true;
}

/** The size of an axis whose entry is computed. `entries` has the input's size in place of each written 0. */
function computedSize(op: OpContext, input: D.Dims | undefined, entries: D.Dims, axis: number): D.Dim {
  const entry = entries[axis];
  if (dependsOnData(entry)) return D.fresh("data");
  // An entry that comes to -1 takes the size that is left, unless another does so already.
  const isSize =
    entries.includes(-1) ||
    D.knownDifferent(entry, -1) ||
    input?.some((size) => D.equals(size, entry)) ||
    op.assumeAtMost(0, entry, (_, size) => `entry ${axis} of the computed target is ${size}`);
  return isSize && (op.flag("allowzero") || neverCopies(op, input, entries, axis)) ? op.size(entry) : D.fresh("data");
}

function reshapeTarget(op: OpContext): D.Dim[] {
  const target = op.dims("shape");
  const input = op.fact(0).shape;
  const rest = target.indexOf(-1);
  if (target.lastIndexOf(-1) !== rest) op.fail(`the target ${D.formatShape(target)} has -1 twice`);
  const entries = target.map((entry, axis) => {
    if (entry !== 0 || op.flag("allowzero")) return entry;
    return input ? (input[axis] ?? op.fail(`the target's 0 has no axis ${axis} to copy`)) : D.fresh("unknown");
  });
  const shape = entries.map((entry, axis) => {
    if (entry === -1) return 1;
    return typeof target[axis] === "number" ? op.size(entry) : computedSize(op, input, entries, axis);
  });
  if (!input) return rest < 0 ? shape : shape.with(rest, D.fresh("unknown"));
  const count = D.product(input);
  if (rest >= 0) {
    const others = D.product(shape);
    op.atMost(1, others, () => `the -1 in ${D.formatShape(target)} has no answer, as the other sizes come to 0`);
    shape[rest] = D.exactDiv(count, others) ?? D.floorDiv(count, others);
  }
  op.equal(count, D.product(shape), (has) => `cannot reshape ${has} elements to ${D.formatShape(target)}`);
  return shape;
}

function squeezed(op: OpContext): D.Dim[] {
  const shape = op.shape(0);
  const given = op.ints("axes", []);
  const listed = given.map((axis) => op.axis(axis, shape.length));
  if (new Set(listed).size < listed.length) op.lapse(`[${given.join(", ")}] repeats an axis`);
  if (listed.length === 0) {
    // Whether a symbolic axis goes depends on its size, and so does the rank.
    return shape.filter((dim) => dim !== 1 && known(D.knownDifferent(dim, 1) || undefined));
  }
  for (const axis of listed) op.equal(shape[axis], 1, (size) => `cannot squeeze axis ${axis}, of size ${size}`);
  return shape.filter((_, axis) => !listed.includes(axis));
}

function unsqueezed(op: OpContext): D.Dim[] {
  const shape = [...op.shape(0)];
  const axes = op.ints("axes");
  for (const axis of op.axes(axes, shape.length + axes.length).sort((a, b) => a - b)) shape.splice(axis, 0, 1);
  return shape;
}

function flattened(op: OpContext): D.Dim[] {
  const shape = op.shape(0);
  const axis = op.int("axis") === shape.length ? shape.length : op.axis(op.int("axis"), shape.length);
  return [D.product(shape.slice(0, axis)), D.product(shape.slice(axis))];
}

/** Numbers the axes that the op's `axes` does not list. Sizes alone would not tell one axis of size 1 from another. */
function unlistedAxes(op: OpContext, rank: number): AxisLabel[] {
  const listed = op.ints("axes").map((axis) => op.axis(axis, rank));
  let next = 0;
  return range(rank).map((axis) => (listed.includes(axis) ? undefined : next++));
}

function squeezedAxes(op: OpContext, [y]: readonly Fact[]): AxisMap {
  const output = known(y.shape);
  if (op.ints("axes", []).length === 0) return reshapedAxes(op.shape(0), output);
  return labelled([unlistedAxes(op, op.rank(0))], [range(output.length)]);
}

const unsqueezedAxes = (op: OpContext, [y]: readonly Fact[]): AxisMap =>
  labelled([range(op.rank(0))], [unlistedAxes(op, known(y.shape).length)]);

export const reshapes: Definition[] = [
  {
    type: "Identity",
    reshape: (op) => op.shape(0),
    infer: (op) => [op.fact(0)],
    evaluate: (op) => [op.value(0)],
    moves: [0],
  },
  { type: "Reshape", countInputs: [1], shapeInputs: ["shape"], reshape: reshapeTarget },
  {
    type: "Squeeze",
    // Given an empty list, ONNX squeezes no axis.
    misleadsInference: (op, output) => op.has("axes") && op.ints("axes").length === 0 && output.length < op.rank(0),
    shapeInputs: ["axes"],
    axes: squeezedAxes,
    reshape: squeezed,
  },
  { type: "Unsqueeze", safeToSpeculate: true, shapeInputs: ["axes"], axes: unsqueezedAxes, reshape: unsqueezed },
  { type: "Flatten", safeToSpeculate: true, reshape: flattened },
];
