/** Turns the launches of a `repeat` into a flat list with jumps, and moves those that no turn changes out of the loop. */
import { type Accesses, repeatAccesses } from "../../plan/accesses.ts";
import type { PlanBuffer, View } from "../../plan/buffers.ts";
import type { DeviceCall } from "../../plan/plan.ts";
import { invariantCalls, lastingBuffers, type Repetition } from "../../plan/repeat.ts";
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
  const invariant = invariantCalls(step, stepAccesses);
  const repeated = step.calls.filter((inner) => !invariant.has(inner));
  const turn = repeated.flatMap((inner) => flatten(inner, numbered));
  const back = { commands: -turn.length, words: -wordsOf(turn) };
  const next = jump(JUMPS.next, step, back, lastingBuffers(repeated.map(stepAccesses), step.carried));
  const inside = [...[...invariant].flatMap((inner) => flatten(inner, numbered)), ...turn, next];
  const carried = step.carried.map(({ buffer }) => buffer);
  // The length of a jump does not depend on its distance.
  const skipped = [jump(JUMPS.enter, step, back, carried), ...inside];
  return [jump(JUMPS.enter, step, { commands: skipped.length, words: wordsOf(skipped) }, carried), ...inside];
}
