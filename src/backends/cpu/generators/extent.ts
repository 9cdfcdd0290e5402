/** Sizes that follow from floats, or from integers of any magnitude, which a dim cannot express. */
import { MAX_SIZE } from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { ExtentSpec } from "../../../plan/selection-calls.ts";
import { isFloat } from "../../../tensor/dtype.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { constant, type IrValue } from "../ir/value.ts";
import { Pointer } from "../loops/pointer.ts";
import { ceilOf, floorOf, roundedToSingle } from "../loops/scalars.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";

const scalarIn = (k: KernelBuilder, view: View) =>
  k.let(Pointer.to(k, "read", view).load(isFloat(view.dtype) ? "f32" : "i64"));

function rangeLength(k: KernelBuilder, views: readonly View[]): IrValue {
  const [start, limit, step] = views.map((view) => scalarIn(k, view));
  const gap = k.let(limit.sub(start));
  const hasWrapped = gap.lt(0).convert("i32").ne(limit.lt(start).convert("i32"));
  const wide = hasWrapped.select(limit.convert("f64").sub(start.convert("f64")), gap.convert("f64"));
  const steps = k.let(wide.div(step.convert("f64")));
  return steps.eq(steps).select(ceilOf(k, steps).max(0), 2 ** 62);
}

function scaledSize(k: KernelBuilder, size: IrValue, scale: IrValue): IrValue {
  const parts = k.let(scale.mul(256));
  const product = k.let(size.convert("f64").mul(scale));
  const isExact = floorOf(k, parts).convert("f64").eq(parts);
  const isValid = constant(0, "f64").lt(scale).and(scale.lt(MAX_SIZE));
  return isValid.select(floorOf(k, k.let(isExact.select(product, roundedToSingle(product)))), -1);
}

function emitExtent(k: KernelBuilder, spec: ExtentSpec): LaunchSize {
  const extent =
    spec.of === "range"
      ? rangeLength(k, [spec.start, spec.limit, spec.step])
      : scaledSize(k, k.size(spec.size), k.let(scalarIn(k, spec.scale).convert("f64")));
  Pointer.to(k, "write", spec.output).store(k, extent);
  return { tasks: 1 };
}

export function extent(s: Schedule, spec: ExtentSpec): void {
  s.launch("extent", emitExtent, spec);
}
