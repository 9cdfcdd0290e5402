/** Turns a plan's kernel calls into launches of generated kernels. It needs a target, and no device. */
import { kernelAccesses } from "../../plan/accesses.ts";
import type { PlanBuffer } from "../../plan/buffers.ts";
import { fillingOrder, lifetimesOf, makersOf, partsOf, withoutDeadCalls } from "../../plan/liveness.ts";
import {
  type ConstantTable,
  callsOf,
  type HostCall,
  isHostCall,
  type KernelCall,
  type Outline,
  type Plan,
} from "../../plan/plan.ts";
import { Weight } from "../../tensor/weight.ts";
import type { Target } from "./contract.ts";
import { type Executable, type LaunchCall, launchAccesses, packingOrder } from "./executable.ts";
import { scheduleWork } from "./generators/index.ts";
import { withHintsAdvanced } from "./hints.ts";
import { withReadersInterleaved } from "./interleave.ts";
import type { Kernel } from "./ir/kernel.ts";
import { flatten, launchesIn, type Step, stepAccesses } from "./repeats.ts";
import { Schedule } from "./schedule.ts";
import { stripGrouper } from "./strips/groups.ts";
import { launchesInStrips } from "./strips/launches.ts";

type Generated = LaunchCall<Kernel>;

/** All plans that pass through one generator share their kernels and their packed weights. */
export class CodeGenerator {
  private readonly schedule: Schedule;
  /** The launches that write each constant buffer. */
  private readonly makers = new WeakMap<PlanBuffer, readonly Generated[]>();

  constructor(target: Target) {
    this.schedule = new Schedule(target);
  }

  generate(plan: Plan): Executable<readonly Kernel[]> {
    this.generateConstants(plan);
    const grouped = stripGrouper(plan, this.schedule.target);
    const segments = plan.segments.map((segment) => {
      const steps = grouped(segment.calls).map((call): (Step<Kernel> | HostCall)[] => {
        if (call.kind === "chain" || call.kind === "phases")
          return launchesInStrips(call, (conv) => this.launchesOf(conv));
        return isHostCall(call) ? [this.withSharedWeights(call)] : this.stepsOf(call);
      });
      return { ...segment, calls: withReadersInterleaved(steps, this.schedule.target) };
    });
    const sourceOf = (constant: PlanBuffer) => this.schedule.weightIn(constant) ?? this.makers.get(constant);
    const live = withoutDeadCalls<Step<Kernel>>({ ...plan, segments }, stepAccesses, sourceOf);
    const hinted = live.segments.map((segment) => ({ ...segment, calls: withHintsAdvanced(segment.calls) }));
    return numbered({ ...live, segments: hinted });
  }

  private generateConstants({ constants }: Plan): void {
    const { schedule } = this;
    const sourceOf = (constant: PlanBuffer) => constants.get(constant);
    for (const [buffer, source] of constants) if (source instanceof Weight) schedule.hold(buffer, source);
    // If this plan was generated before but failed to load, some of its constants already have their launches.
    const isMade = (constant: PlanBuffer) => this.makers.has(constant);
    const order = fillingOrder([...constants.keys()], (buffer) => partsOf(buffer, sourceOf, kernelAccesses), isMade);
    for (const call of new Set(order.flatMap((buffer) => makersOf(sourceOf(buffer))))) {
      schedule.atLoad(() => this.stepsOf(call));
    }
  }

  private withSharedWeights(call: HostCall): HostCall {
    return call.kind === "download" ? { ...call, view: this.schedule.shared(call.view) } : call;
  }

  private stepsOf(call: KernelCall): Step<Kernel>[] {
    if (call.kind !== "repeat") return this.launchesOf(call);
    const [limit, condition] = [call.limit, call.condition].map((view) => this.schedule.shared(view));
    return [{ ...call, limit, condition, calls: call.calls.flatMap((inner) => this.stepsOf(inner)) }];
  }

  /**
   * Returns the launches that each run needs for a call. Launches that write constants, such as packed weights, are set
   * aside to run at load.
   */
  private launchesOf({ nodes, ...work }: Exclude<KernelCall, { kind: "repeat" }>): Generated[] {
    const inRun: Generated[] = [];
    try {
      scheduleWork(this.schedule, work);
    } finally {
      // This runs after a failure too, because the schedule will not pack the same weights a second time.
      for (const launch of this.schedule.launches.splice(0)) {
        const call: Generated = { ...launch, kind: "launch", name: launch.kernel.name, nodes };
        const made = new Set(launchAccesses(call).writes.filter(({ role }) => role === "constant"));
        for (const constant of made) this.makers.set(constant, [...(this.makers.get(constant) ?? []), call]);
        if (made.size === 0) inRun.push(call);
      }
    }
    return inRun;
  }
}

/** Lists the kernels, and replaces each launch's kernel by its index in that list. */
function numbered(outline: Outline<Step<Kernel>>): Executable<readonly Kernel[]> {
  const inRun = callsOf(outline).flatMap((call) => (isHostCall(call) ? [] : launchesIn(call)));
  // No loop runs at load.
  const table = outline.constants as ConstantTable<Generated>;
  const packed = packingOrder(table, lifetimesOf(outline, stepAccesses).lasting);
  const atLoad = packed.flatMap((buffer) => makersOf(table.get(buffer)));
  const code = [...new Set([...inRun, ...atLoad].map(({ kernel }) => kernel))];
  const places = new Map(code.map((kernel, place) => [kernel, place]));
  const renamed = (launch: Generated): LaunchCall => ({ ...launch, kernel: places.get(launch.kernel) as number });
  const constants = new Map<PlanBuffer, Weight | LaunchCall[]>();
  for (const [buffer, source] of table) {
    constants.set(buffer, source instanceof Weight ? source : source.map(renamed));
  }
  const segments = outline.segments.map((segment) => ({
    ...segment,
    calls: segment.calls.flatMap((call): (LaunchCall | HostCall)[] =>
      isHostCall(call) ? [call] : flatten(call, renamed),
    ),
  }));
  return { ...outline, constants, segments, code };
}
