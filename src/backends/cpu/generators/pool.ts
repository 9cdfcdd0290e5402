import * as D from "../../../dims/index.ts";
import type { PoolSpec } from "../../../plan/kernel-calls.ts";
import { integerRange, isInteger } from "../../../tensor/dtype.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import type { IrValue } from "../ir/value.ts";
import { emitFormula, NO_EPILOGUE } from "../loops/formula.ts";
import { write } from "../loops/lanes.ts";
import { smallInteger } from "../loops/math.ts";
import { slideWindow, tapsBefore, type WindowSpan } from "../loops/windows.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";
import { channelsLast } from "./channels-last.ts";

function emitPool(k: KernelBuilder, spec: PoolSpec): LaunchSize {
  const { operation, input, output, padsAfter, countPadding, grid, epilogue = NO_EPILOGUE } = spec;
  const countedTaps = ({ origin, from, to }: WindowSpan, axis: number) =>
    countPadding ? tapsBefore(k.size(D.add(input.shape[axis + 2], padsAfter[axis])), origin, spec, axis) : to.sub(from);
  // A window that lies wholly in the padding gives -Infinity, which for bytes is their least value.
  const asElement = (greatest: IrValue) =>
    isInteger(output.dtype) ? smallInteger(k.let(greatest.max(Number(integerRange(output.dtype)[0])))) : greatest;
  const fold = { kind: operation === "max" ? operation : "sum", grid } as const;
  return slideWindow(k, input, [output, ...epilogue.inputs], spec, fold, (spans) => {
    const cells =
      operation === "average"
        ? spans()
            .map(countedTaps)
            .reduce((a, b) => a.mul(b))
        : undefined;
    const divisor = cells && k.let(cells.max(1).convert("f32").splat());
    if (!divisor) return ([stream], lanes, total) => write(k, stream, lanes, asElement(total));
    return (streams, lanes, total) => emitFormula(k, epilogue.formula, streams, lanes, total.div(divisor));
  });
}

export function pool(s: Schedule, spec: PoolSpec): void {
  s.launch("pool", emitPool, { ...spec, input: channelsLast(s, spec.input) });
}
