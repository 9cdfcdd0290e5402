/** Turns a plan into an executable. It needs no device. */
import { withoutDeadCalls } from "../../plan/liveness.ts";
import { isHostCall, type KernelCall, type Plan, type ValueId } from "../../plan/plan.ts";
import { Weight } from "../../tensor/weight.ts";
import { type Dispatch, dispatchAccesses, type Executable } from "./executable.ts";
import { scheduleWork } from "./kernels/index.ts";
import { type Generation, Schedule } from "./schedule.ts";
import type { Target } from "./target.ts";
import { withDownloadsTogether, withWholeTransfers } from "./transfer-order.ts";

/** `kept` has the outputs that are to stay on the GPU. */
export function generate(plan: Plan, target: Target, kept: ReadonlySet<ValueId>): Executable {
  const generation: Generation = { target, constants: new Map(), checks: [], tables: new Map() };
  const { constants, checks, tables } = generation;
  function dispatchesOf(call: KernelCall): Dispatch[] {
    const schedule = new Schedule(generation, call.nodes);
    scheduleWork(schedule, call);
    return schedule.dispatches;
  }
  for (const [buffer, source] of plan.constants) {
    constants.set(buffer, source instanceof Weight ? source : source.flatMap(dispatchesOf));
  }
  const segments = plan.segments.map((segment) => {
    const calls = withDownloadsTogether(withWholeTransfers(segment.calls, kept));
    return { ...segment, calls: calls.flatMap((call) => [isHostCall(call) ? call : dispatchesOf(call)].flat()) };
  });
  return {
    ...withoutDeadCalls({ ...plan, segments }, dispatchAccesses, (buffer) => constants.get(buffer)),
    checks,
    tables,
  };
}
