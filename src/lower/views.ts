/** Views that several lowerings need. */
import * as D from "../dims/index.ts";
import type { Complaint } from "../graph/fact.ts";
import type { View } from "../plan/buffers.ts";
import { withMarks } from "../plan/guards.ts";
import type { Indexed, ProgressionSpec } from "../plan/kernel-calls.ts";
import type { Allowed } from "../plan/selection-calls.ts";
import type { PlanBuilder } from "./plan-builder.ts";

/** The same elements under another shape, copied only where no strides can give them. */
export function reshaped(plan: PlanBuilder, view: View, shape: readonly D.Dim[]): View {
  const strided = D.reshapeLayout(view, shape);
  if (strided) return strided;
  const dense = plan.derived(view, "row-major", (role) => {
    const copied = plan.allocate(view.dtype, view.shape, { role });
    plan.copy(view, copied);
    return copied;
  });
  return { ...dense, ...D.denseLayout(shape) };
}

/** A new int64 vector, which is made at load if it can be. */
export function progression(plan: PlanBuilder, spec: Omit<ProgressionSpec, "output">): View {
  const isStatic = D.isStatic([spec.count, spec.start, spec.step, spec.within?.size ?? 0]);
  const output = plan.allocate("int64", [spec.count], { role: isStatic ? "constant" : "temporary" });
  plan.add({ kind: "progression", ...spec, output });
  return output;
}

export const zeros = (count: number) => new Array<D.Dim>(count).fill(0);

export const lookup = (data: View, axis: number, indices: View) => ({
  indices,
  extent: data.shape[axis],
  stride: data.strides[axis],
});

/** A vector as a view of some shape, in which it runs along one axis. */
export const spread = (vector: View, axis: number, shape: readonly D.Dim[]): View => ({
  ...vector,
  shape,
  strides: zeros(shape.length).with(axis, vector.strides[0]),
});

/** The entries that a vector of indices picks along each of some axes. */
export function alongAxes(data: View, picks: ReadonlyMap<number, View>): Indexed {
  const shape = data.shape.map((extent, axis) => picks.get(axis)?.shape[0] ?? extent);
  return {
    base: { ...data, shape, strides: data.strides.map((stride, axis) => (picks.has(axis) ? 0 : stride)) },
    lookups: [...picks].map(([axis, indices]) => lookup(data, axis, spread(indices, axis, shape))),
  };
}

/** The first element of a view, as a scalar. */
export const firstOf = (view: View): View => ({ ...view, shape: [], strides: [] });

/** A copy of a view, whose making fails the run at a value that is not allowed. The complaint gets that and the limit. */
export function checked(
  plan: PlanBuilder,
  input: View,
  allowed: Allowed,
  complaint: Complaint,
  limit: D.Dim = 0,
): View {
  const output = plan.allocate(input.dtype, input.shape);
  plan.add({ kind: "check", input, allowed, limit, complaint: withMarks(complaint), output });
  return output;
}
