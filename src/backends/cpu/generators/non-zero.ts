/** Counts the elements that are not 0, or lists their indices. One task does it all, as each index follows the last. */
import * as D from "../../../dims/index.ts";
import { coalesce } from "../../../plan/loop-axes.ts";
import type { NonZeroSpec } from "../../../plan/selection-calls.ts";
import { isFloat } from "../../../tensor/dtype.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { type IrValue, lift } from "../ir/value.ts";
import { forEachPosition } from "../loops/axes.ts";
import { Pointer } from "../loops/pointer.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";

function emitNonZero(k: KernelBuilder, { input, writes, output }: NonZeroSpec): LaunchSize {
  const from = Pointer.to(k, "read", input);
  const to = Pointer.to(k, "write", output);
  const isSet = (at: Pointer) => at.load(isFloat(input.dtype) ? "f32" : "i64").ne(0);
  const count = k.variable(lift(0));
  if (writes === "count") {
    const axes = coalesce([input], D.axisOrder(input));
    forEachPosition(k, [from], axes, ([at]) => k.set(count, count.add(isSet(at).convert("index"))));
    to.store(k, count.convert("i64"));
    return { tasks: 1 };
  }
  const [rowStride, columnStride] = output.strides.map((stride) => k.size(stride));
  const room = k.size(output.shape[1]);
  // Every index is written to the next column, which only an element that is not 0 keeps. That needs no branch on data.
  function visit(at: Pointer, index: readonly IrValue[]): void {
    const axis = index.length;
    if (axis < input.shape.length) {
      const stride = k.size(input.strides[axis]);
      k.for(0, k.size(input.shape[axis]), 1, (i) => visit(at.plus(i.mul(stride)).pin(k), [...index, i]));
      return;
    }
    k.if(count.lt(room), () => {
      const column = to.plus(count.mul(columnStride)).pin(k);
      for (const [row, i] of index.entries()) column.plus(rowStride.mul(row)).store(k, i.convert("i64"));
      k.set(count, count.add(isSet(at).convert("index")));
    });
  }
  visit(from, []);
  return { tasks: D.min(output.shape[1], 1) };
}

export function nonZero(s: Schedule, spec: NonZeroSpec): void {
  s.launch("non-zero", emitNonZero, spec);
}
