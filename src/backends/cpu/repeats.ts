/** Turns the launches of a `repeat` into a flat list with jumps, and moves those that no turn changes out of the loop. */
import { type Accesses, repeatAccesses } from "../../plan/accesses.ts";
import type { PlanBuffer, View } from "../../plan/buffers.ts";
import type { DeviceCall } from "../../plan/plan.ts";
import type { Repetition } from "../../plan/repeat.ts";
import { commandBytes } from "./commands.ts";
import { type Argument, byteOffsetOf, WORD_BYTES } from "./contract.ts";
import { type LaunchCall, launchAccesses } from "./executable.ts";
import { JUMPS } from "./jumps.ts";

interface LaunchRepeat<Kernel> extends Repetition<Step<Kernel>>, DeviceCall {
  readonly kind: "repeat";
}

/** A device call while code is generated, when a loop is still one call. */
export type Step<Kernel> = LaunchCall<Kernel> | LaunchRepeat<Kernel>;

export const stepAccesses = (step: Step<unknown>): Accesses<PlanBuffer> =>
  step.kind === "launch" ? launchAccesses(step) : repeatAccesses(step, stepAccesses);

export const launchesIn = <Kernel>(step: Step<Kernel>): LaunchCall<Kernel>[] =>
  step.kind === "launch" ? [step] : step.calls.flatMap(launchesIn);

/** The steps that write the same values on every turn, such as those that pack a captured matrix for a product. */
function invariantSteps<Kernel>({ turn, carried, calls }: LaunchRepeat<Kernel>): Set<Step<Kernel>> {
  const accesses = calls.map(stepAccesses);
  const lastWrite = new Map(accesses.flatMap(({ writes }, index) => writes.map((buffer) => [buffer, index] as const)));
  const varying = new Set([turn, ...carried].map(({ buffer }) => buffer));
  const varies = ({ reads, writes }: Accesses<PlanBuffer>) => [...reads, ...writes].some((part) => varying.has(part));
  for (let count = 0; count < varying.size; ) {
    count = varying.size;
    for (const [index, step] of accesses.entries()) {
      if (!varies(step)) continue;
      // A buffer that is written again after this step would not hold, on the next turn, what the step has to read.
      const overwritten = step.reads.filter((buffer) => (lastWrite.get(buffer) ?? -1) > index);
      for (const buffer of [...step.writes, ...overwritten]) varying.add(buffer);
    }
  }
  return new Set(calls.filter((_, index) => !varies(accesses[index])));
}

/** The buffers that the steps of a turn use, but do not write afresh. No other buffer may share their memory. */
function lastingBuffers(steps: readonly Step<unknown>[], carried: readonly View[]): PlanBuffer[] {
  const accesses = steps.map(stepAccesses);
  const written = new Set(accesses.flatMap(({ writes }) => writes));
  const read = accesses.flatMap(({ reads }) => reads).filter((buffer) => !written.has(buffer));
  return [...new Set([...read, ...carried.map(({ buffer }) => buffer)])].filter(({ role }) => role !== "constant");
}

const wordsOf = (launches: readonly LaunchCall[]) =>
  launches.reduce((words, launch) => words + commandBytes(launch) / WORD_BYTES, 0);

const addressOf = (kind: "read" | "write", view: View): Argument => ({
  kind,
  buffer: view.buffer,
  byteOffset: byteOffsetOf(view),
});

interface Distance {
  readonly commands: number;
  readonly words: number;
}

/** A jump also names the `held` buffers, so that their lifetimes reach it. */
function jump(
  kernel: number,
  { turn, limit, condition, nodes }: LaunchRepeat<unknown>,
  { commands, words }: Distance,
  held: readonly PlanBuffer[],
): LaunchCall {
  const args: Argument[] = [
    addressOf("write", turn),
    addressOf("read", limit),
    addressOf("read", condition),
    { kind: "size", value: commands },
    { kind: "size", value: words },
    ...held.map((buffer): Argument => ({ kind: "read", buffer, byteOffset: 0 })),
  ];
  return { kind: "launch", name: "jump", nodes, kernel, args, tasks: 0, scratchBytes: 0, flops: 0 };
}

/** The launches of a step. Invariant ones come after the jump that enters a loop, so they run only if a turn does. */
export function flatten<Kernel>(
  step: Step<Kernel>,
  numbered: (launch: LaunchCall<Kernel>) => LaunchCall,
): LaunchCall[] {
  if (step.kind === "launch") return [numbered(step)];
  const invariant = invariantSteps(step);
  const repeated = step.calls.filter((inner) => !invariant.has(inner));
  const turn = repeated.flatMap((inner) => flatten(inner, numbered));
  const back = { commands: -turn.length, words: -wordsOf(turn) };
  const next = jump(JUMPS.next, step, back, lastingBuffers(repeated, step.carried));
  const inside = [...[...invariant].flatMap((inner) => flatten(inner, numbered)), ...turn, next];
  const carried = step.carried.map(({ buffer }) => buffer);
  // The length of a jump does not depend on its distance.
  const skipped = [jump(JUMPS.enter, step, back, carried), ...inside];
  return [jump(JUMPS.enter, step, { commands: skipped.length, words: wordsOf(skipped) }, carried), ...inside];
}
