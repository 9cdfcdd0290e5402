/** Fills buffers with arithmetic progressions, so that formulas and gathers can read positions and sizes. */
import * as D from "../../../dims/index.ts";
import type { ProgressionSpec } from "../../../plan/kernel-calls.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import type { IrValue } from "../ir/value.ts";
import { Pointer } from "../loops/pointer.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";

/** The remainder of two i64 values. The divisor is positive, and the result is never negative. */
function modulo(k: KernelBuilder, x: IrValue, divisor: IrValue): IrValue {
  const rest = k.let(x.rem(divisor));
  return k.let(rest.lt(0).select(rest.add(divisor), rest));
}

function emitProgression(k: KernelBuilder, { count, start, step, within, output }: ProgressionSpec): LaunchSize {
  const wide = (dim: D.Dim) => k.size(dim).convert("i64");
  const first = Pointer.to(k, "write", output);
  k.for(0, k.size(count), 1, (i) => {
    let value = i.convert("i64").mul(wide(step)).add(wide(start));
    if (within) {
      const period = wide(D.max(within.mode === "wrap" ? within.size : D.sub(D.mul(2, within.size), 2), 1));
      value = modulo(k, value, period);
      if (within.mode === "reflect") value = value.min(period.sub(value));
    }
    first.plus(i).store(k, value);
  });
  return { tasks: 1 };
}

export function progression(s: Schedule, spec: ProgressionSpec): void {
  s.launch("progression", emitProgression, spec);
}
