import * as D from "../../dims/index.ts";
import { sizeOf } from "../../tensor/shape.ts";
import type { View } from "../contract.ts";
import type { Builder } from "../ir/builder.ts";
import { write } from "../loops/lanes.ts";
import { floats } from "../loops/math.ts";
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
  const { kind, input, output, padsAfter, countPadding, window } = plan;
  const countedTaps = ({ origin, from, to }: Span, axis: number) =>
    countPadding ? tapsBefore(k.size(D.add(input.shape[axis + 2], padsAfter[axis])), origin, plan, axis) : to.sub(from);
  const tasks = slideWindow(k, input, [output], plan, (spans) => {
    const cells = spans.map(countedTaps).reduce((a, b) => a.mul(b));
    const divisor = kind === "average" ? k.let(cells.convert("f32").splat()) : undefined;
    return ({ lanes, streams, forEachTap }) => {
      const total = k.variable(floats(divisor ? 0 : -Infinity));
      forEachTap((element) => k.set(total, divisor ? total.add(element) : total.max(element)));
      write(k, streams[0], lanes, divisor ? total.div(divisor) : total);
    };
  });
  return { tasks, flops: D.mul(sizeOf(window), D.product(output.shape)) };
}

export function pool(s: Schedule, spec: PoolSpec): void {
  s.launch("pool", emitPool, { ...spec, input: channelsLast(s, spec.input) });
}
