/** Positions and sizes as data, for formulas and gathers to read. */
import * as D from "../../../dims/index.ts";
import type { View } from "../contract.ts";
import type { Builder } from "../ir/builder.ts";
import type { Value } from "../ir/value.ts";
import { Pointer } from "../loops/pointer.ts";
import type { Schedule, Work } from "../schedule.ts";

/** start + i * step, for each i below `count` */
export interface Progression {
  readonly count: D.Dim;
  readonly start: D.Dim;
  readonly step: D.Dim;
  /** Brings each value into [0, size), by starting over at an end or by turning round there. */
  readonly within?: { readonly size: D.Dim; readonly mode: "wrap" | "reflect" };
}

/** Of i64s, with the sign of the divisor, which is positive. */
export function modulo(k: Builder, x: Value, divisor: Value): Value {
  const rest = k.let(x.rem(divisor));
  return k.let(rest.lt(0).select(rest.add(divisor), rest));
}

function emitProgression(k: Builder, { count, start, step, within, output }: Progression & { output: View }): Work {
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

/** A new int64 vector, which is made at load if it can be. `start` and `step` must fit 32 bits. */
export function progression(s: Schedule, spec: Progression): View {
  const constant = D.isStatic([spec.count, spec.start, spec.step, spec.within?.size ?? 0]);
  const output = s.allocate("int64", [spec.count], { constant });
  s.launch("progression", emitProgression, { ...spec, output });
  return output;
}
