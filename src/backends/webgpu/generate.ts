/** Turns a plan into an executable. It needs no device. */
import { type Accesses, kernelAccesses } from "../../plan/accesses.ts";
import type { PlanBuffer, View } from "../../plan/buffers.ts";
import { withoutDeadCalls } from "../../plan/liveness.ts";
import {
  type DeviceCall,
  type HostCall,
  isHostCall,
  type KernelCall,
  type Plan,
  type ValueId,
} from "../../plan/plan.ts";
import { Weight } from "../../tensor/weight.ts";
import type { Dispatch, Executable } from "./executable.ts";
import { scheduleWork } from "./kernels/index.ts";
import { dispatchesOfRepeat } from "./repeats.ts";
import { type Generation, Schedule } from "./schedule.ts";
import type { Target } from "./target.ts";
import { withDownloadsTogether, withWholeTransfers } from "./transfer-order.ts";

/** A loop stays in one piece while dead calls are dropped, as its first dispatches may read what its last ones write. */
interface WholeLoop extends DeviceCall, Accesses<PlanBuffer> {
  readonly kind: "repeat";
  readonly dispatches: readonly Dispatch[];
}

type Step = Dispatch | WholeLoop;

/** `kept` has the outputs that are to stay on the GPU. */
export function generate(plan: Plan, target: Target, kept: ReadonlySet<ValueId>): Executable {
  const generation: Generation = { target, constants: new Map(), checks: [], tables: new Map() };
  const { constants, checks, tables } = generation;
  function dispatchesOf(call: KernelCall, gate?: View): Dispatch[] {
    if (call.kind === "repeat") return dispatchesOfRepeat(generation, call, gate, dispatchesOf);
    const schedule = new Schedule(generation, call.nodes, gate);
    scheduleWork(schedule, call);
    return schedule.dispatches;
  }
  function stepsOf(call: KernelCall | HostCall): (Step | HostCall)[] {
    if (isHostCall(call)) return [call];
    const dispatches = dispatchesOf(call);
    if (call.kind !== "repeat") return dispatches;
    const reads = dispatches.flatMap(({ reads }) => reads);
    return [{ kind: "repeat", nodes: call.nodes, dispatches, reads, writes: kernelAccesses(call).writes }];
  }
  for (const [buffer, source] of plan.constants) {
    constants.set(buffer, source instanceof Weight ? source : source.flatMap((call) => dispatchesOf(call)));
  }
  const segments = plan.segments.map((segment) => ({
    ...segment,
    calls: withDownloadsTogether(withWholeTransfers(segment.calls, kept)).flatMap(stepsOf),
  }));
  const live = withoutDeadCalls<Step>(
    { ...plan, segments },
    (step) => step,
    (buffer) => constants.get(buffer),
  );
  return {
    ...live,
    // No loop runs at load.
    constants: live.constants as Executable["constants"],
    segments: live.segments.map((segment) => ({
      ...segment,
      calls: segment.calls.flatMap<Dispatch | HostCall>((call) => (call.kind === "repeat" ? call.dispatches : call)),
    })),
    checks,
    tables,
  };
}
