import * as D from "../../../dims/index.ts";
import type { View } from "../contract.ts";
import type { Builder } from "../ir/builder.ts";
import { write } from "../loops/lanes.ts";
import { type Sliding, type Span, slideWindow, tapsBefore } from "../loops/windows.ts";
import type { Schedule, Work } from "../schedule.ts";
import { channelsLast } from "./channels-last.ts";

export interface PoolSpec extends Sliding {
  readonly kind: "max" | "average";
  readonly input: View;
  readonly output: View;
  readonly padsAfter: readonly D.Dim[];
  /** Whether an average counts padding. It never counts what lies beyond that. */
  readonly countPadding: boolean;
}

function emitPool(k: Builder, plan: PoolSpec): Work {
  const { kind, input, output, padsAfter, countPadding } = plan;
  const countedTaps = ({ origin, from, to }: Span, axis: number) =>
    countPadding ? tapsBefore(k.size(D.add(input.shape[axis + 2], padsAfter[axis])), origin, plan, axis) : to.sub(from);
  const fold = { kind: kind === "max" ? kind : "sum" } as const;
  return slideWindow(k, input, [output], plan, fold, (spans) => {
    const cells =
      kind === "average"
        ? spans()
            .map(countedTaps)
            .reduce((a, b) => a.mul(b))
        : undefined;
    const divisor = cells && k.let(cells.max(1).convert("f32").splat());
    return ([stream], lanes, total) => write(k, stream, lanes, divisor ? total.div(divisor) : total);
  });
}

export function pool(s: Schedule, spec: PoolSpec): void {
  s.launch("pool", emitPool, { ...spec, input: channelsLast(s, spec.input) });
}
