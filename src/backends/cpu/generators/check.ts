/** A copy that refuses some values. */
import type { CheckSpec } from "../../../plan/selection-calls.ts";
import { isFloat } from "../../../tensor/dtype.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { constant, type IrValue } from "../ir/value.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";
import { forEachRun } from "./pointwise.ts";

function emitCheck(k: KernelBuilder, { input, allowed, limit, complaint, output }: CheckSpec): LaunchSize {
  const type = isFloat(input.dtype) ? "f32" : "i64";
  function isAllowed(x: IrValue): IrValue {
    if (allowed === "nonZero") return x.ne(0);
    if (allowed === "finite") return x.sub(x).eq(0);
    const end = k.size(limit).convert(type);
    const isPositive = constant(0, type).le(x);
    return isPositive.and(allowed === "below" ? x.lt(end) : x.le(end));
  }
  const tasks = forEachRun(k, [output, input], ([to, from], _, count) =>
    k.for(0, count, 1, (i) => {
      const x = k.let(from.first.plus(i.mul(from.stride)).load(type));
      k.if(
        isAllowed(x),
        () => to.first.plus(i.mul(to.stride)).store(k, x),
        () => k.fail(),
      );
    }),
  );
  return { tasks, checks: [{ kind: allowed, values: input, size: limit, complaint }] };
}

export function check(s: Schedule, spec: CheckSpec): void {
  s.launch("check", emitCheck, spec);
}
