import * as D from "../../../dims/index.ts";
import type { PoolSpec } from "../../../plan/kernel-calls.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { write } from "../loops/lanes.ts";
import { slideWindow, tapsBefore, type WindowSpan } from "../loops/windows.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";
import { channelsLast } from "./channels-last.ts";

function emitPool(k: KernelBuilder, spec: PoolSpec): LaunchSize {
  const { operation, input, output, padsAfter, countPadding } = spec;
  const countedTaps = ({ origin, from, to }: WindowSpan, axis: number) =>
    countPadding ? tapsBefore(k.size(D.add(input.shape[axis + 2], padsAfter[axis])), origin, spec, axis) : to.sub(from);
  const fold = { kind: operation === "max" ? operation : "sum" } as const;
  return slideWindow(k, input, [output], spec, fold, (spans) => {
    const cells =
      operation === "average"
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
