/** Ops that keep the elements for which a condition holds. A kernel counts them, and the next segment lists them. */
import * as D from "../../dims/index.ts";
import { indexedAxis } from "../../ops/index/indices.ts";
import type { View } from "../../plan/buffers.ts";
import { type LateLowering, type LateLowerings, type LateSite, requireType } from "../lowering.ts";
import { alongAxes, reshaped } from "../views.ts";

function countNonZero({ plan, read }: LateSite, input: View): D.Dim {
  requireType(input.dtype, (dtype) => dtype !== "float64");
  const output = plan.allocate("int64", []);
  plan.add({ kind: "nonZero", input, writes: "count", output });
  return read(output)[0];
}

const nonZero: LateLowering = (site) => {
  const { op, plan, input, output, settle } = site;
  const x = op.rank(0) === 0 ? reshaped(plan, input(0), [1]) : input(0);
  settle([x.shape.length, countNonZero(site, x)]);
  const indices = output();
  plan.add({ kind: "nonZero", input: x, writes: "indices", output: indices });
  return [indices];
};

/** A condition may be shorter or longer than the axis, and of any shape. */
const compress: LateLowering = (site) => {
  const { op, plan, input, output, outputShape, settle } = site;
  const flat = (view: View) => reshaped(plan, view, [D.product(view.shape)]);
  const data = op.has("axis") ? input(0) : flat(input(0));
  const axis = op.has("axis") ? indexedAxis(op) : 0;
  const whole = flat(input(1));
  const condition = D.sliceLayout(whole, 0, 0, D.min(whole.shape[0], data.shape[axis]));
  settle(data.shape.with(axis, countNonZero(site, condition)));
  const count = outputShape()[axis];
  const indices = plan.allocate("int64", [1, count]);
  plan.add({ kind: "nonZero", input: condition, writes: "indices", output: indices });
  const result = output();
  plan.add({ kind: "gather", input: alongAxes(data, new Map([[axis, flat(indices)]])), output: result });
  return [result];
};

export const SELECTIONS: LateLowerings = { NonZero: nonZero, Compress: compress };
