/** Ops that keep the elements and their order. */
import * as D from "../../dims/index.ts";
import { known, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";

/**
 * A computed entry that comes to 0 would copy the input's size. It is taken to do so only where that size is 0 too;
 * the runtime checks this, with the other requirements.
 */
function reshapeTarget(op: OpContext): D.Dim[] {
  const target = op.dims("shape");
  const input = op.fact(0).shape;
  const copies = !op.flag("allowzero");
  const rest = target.indexOf(-1);
  if (target.lastIndexOf(-1) !== rest) op.fail(`the target ${D.formatShape(target)} has -1 twice`);
  const shape = target.map((entry, axis) => {
    if (entry === -1) return 1;
    if (entry === 0 && copies) {
      return input ? (input[axis] ?? op.fail(`the target's 0 has no axis ${axis} to copy`)) : D.fresh("unknown");
    }
    const size = op.size(entry);
    // Beyond the input's axes there is nothing to copy, so the entry must not be 0.
    const copied = input && (input[axis] ?? 1);
    if (copies && copied !== undefined && typeof size !== "number" && size === entry && !D.equals(size, copied)) {
      const complaint = () => `entry ${axis} of the computed target is 0, where the input's size is not`;
      op.atMost(D.min(copied, 1), size, complaint);
    }
    return size;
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
  const listed = op.axes(op.ints("axes", []), shape.length);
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

export const reshapes: Definition[] = [
  {
    type: "Identity",
    reshape: (op) => op.shape(0),
    infer: (op) => [op.fact(0)],
    evaluate: (op) => [op.value(0)],
    moves: [0],
  },
  { type: "Reshape", reshape: reshapeTarget },
  { type: "Squeeze", reshape: squeezed },
  { type: "Unsqueeze", reshape: unsqueezed },
  { type: "Flatten", reshape: flattened },
];
