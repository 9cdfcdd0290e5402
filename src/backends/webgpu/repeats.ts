/**
 * WebGPU's commands have no jumps, so the host records a loop's body once for each turn that may run. A kernel before the
 * first turn and after each sets the loop's gate, a flag that says whether the next turn does anything.
 */
import { present } from "../../errors.ts";
import { kernelAccesses } from "../../plan/accesses.ts";
import type { PlanBuffer, View } from "../../plan/buffers.ts";
import type { DeviceCall, HostCall, KernelCall } from "../../plan/plan.ts";
import { invariantCalls, lastingBuffers, type RepeatSpec } from "../../plan/repeat.ts";
import type { Sizes } from "../../plan/sizes.ts";
import * as F from "../../tensor/formula.ts";
import type { Dispatch } from "./executable.ts";
import { type Generation, Schedule } from "./schedule.ts";
import type { Shader } from "./wgsl/shader.ts";

/**
 * When it has recorded this many dispatches of a loop, the host submits them and reads the gate. That bounds both the
 * memory of the commands, and the work that is recorded in vain after a loop has ended.
 */
export const DISPATCHES_PER_WAIT = 4096;

/** A greater constant trip count, in a loop that a condition may end, is taken to be a `while` loop's safety limit. */
const MAX_OPTIONAL_TURNS = 2 ** 16;

export const canRecord = ({ maxTurns, mayBreak }: RepeatSpec): boolean =>
  maxTurns !== undefined && !(mayBreak && typeof maxTurns === "number" && maxTurns > MAX_OPTIONAL_TURNS);

/** condition && turn < limit */
const GOES_ON = F.and(F.input(0, "bool"), F.lt(F.input(1, "int64"), F.input(2, "int64")));

/** The last of the dispatches also names the `held` buffers, so that their lifetimes reach it. */
function holding(dispatches: readonly Dispatch[], held: readonly PlanBuffer[], loop?: Dispatch["loop"]): Dispatch[] {
  const last = present(dispatches.at(-1));
  return dispatches.with(-1, { ...last, reads: [...last.reads, ...held], loop });
}

/** `outerGate` is that of the loop around this one. `dispatchesOf` gives the dispatches of a call in the body. */
export function dispatchesOfRepeat(
  generation: Generation,
  repeat: RepeatSpec & DeviceCall,
  outerGate: View | undefined,
  dispatchesOf: (call: KernelCall, gate: View) => Dispatch[],
): Dispatch[] {
  const { turn, limit, condition, carried, calls, nodes } = repeat;
  const entering = new Schedule(generation, nodes);
  const gate = entering.allocate("bool", []);
  const goesOn = (k: Shader) => k.compute(GOES_ON, [k.load(condition, []), "turn", k.load(limit, [])]);
  entering.forEach(
    { name: "turn" },
    1,
    (k) => /* wgsl */ `let turn = widened(0);
  ${k.store(turn, [], "turn")}
  ${k.store(gate, [], outerGate ? `${k.load(outerGate, [])} && ${goesOn(k)}` : goesOn(k))}`,
  );
  const ending = new Schedule(generation, nodes, gate);
  ending.forEach(
    { name: "turn" },
    1,
    (k) => /* wgsl */ `let turn = add64(${k.load(turn, [])}, widened(1));
  ${k.store(turn, [], "turn")}
  ${k.store(gate, [], goesOn(k))}`,
  );
  const invariant = invariantCalls(repeat, kernelAccesses);
  const repeated = calls.filter((call) => !invariant.has(call));
  const once = [...invariant].flatMap((call) => dispatchesOf(call, gate));
  const body = [
    ...once,
    ...repeated.flatMap((call) => dispatchesOf(call, gate)),
    ...holding(ending.dispatches, lastingBuffers(repeated.map(kernelAccesses), carried)),
  ];
  const loop = { maxTurns: present(repeat.maxTurns), length: body.length, invariants: once.length, gate: gate.buffer };
  const held = carried.map(({ buffer }) => buffer);
  return [...holding(entering.dispatches, held, loop), ...body];
}

/**
 * Yields the index of each dispatch to record. Where it yields a gate instead, it must be told whether that is true once
 * all the dispatches so far have run. It returns the number of dispatches.
 */
export type RecordingOrder = Generator<number | PlanBuffer, number, boolean>;

/** It asks for a loop's gate before a turn, if it has given `interval` dispatches of that loop since it last asked. */
export function* recordingOrder(
  calls: readonly (Dispatch | HostCall)[],
  first: number,
  end: number,
  sizes: Sizes,
  interval: number,
): RecordingOrder {
  let count = 0;
  for (let index = first; index < end; index++) {
    yield index;
    count++;
    const { loop } = calls[index] as Dispatch;
    if (!loop) continue;
    const start = index + 1;
    let askedAt = count;
    for (let turn = 0; turn < sizes.of(loop.maxTurns); turn++) {
      if (count - askedAt >= interval) {
        if (!(yield loop.gate)) break;
        askedAt = count;
      }
      const skipped = turn > 0 ? loop.invariants : 0;
      count += yield* recordingOrder(calls, start + skipped, start + loop.length, sizes, interval);
    }
    index += loop.length;
  }
  return count;
}
