/** The state of a loop lies in the same buffers on every turn. */
import * as D from "../../dims/index.ts";
import { kernelAccesses, withViews } from "../../plan/accesses.ts";
import type { PlanBuffer, View } from "../../plan/buffers.ts";
import { assumptionGuard } from "../../plan/guards.ts";
import type { KernelCall } from "../../plan/plan.ts";
import { decline } from "../lowering.ts";
import type { PlanBuilder } from "../plan-builder.ts";
import { type ControlSite, type InlinedBody, requireOfSizes } from "./inline.ts";

/** Whether a size is one of several inputs' sizes. Those are mostly equal, as the batch of a state and of an input are. */
const isPlainSize = (dim: D.Dim) =>
  typeof dim === "number" || ["symbol", "broadcast"].includes(D.asAtom(dim)?.kind ?? "");

/** The next value of a state, under the state's own shape. It declines a state that changes its shape. */
export function shapedLike(site: ControlSite, state: View, next: View): View {
  if (next.dtype !== state.dtype || next.shape.length !== state.shape.length) decline("a state changes its type");
  for (const [axis, left] of state.shape.entries()) {
    const right = next.shape[axis];
    if (D.equals(left, right)) continue;
    if (D.knownDifferent(left, right) || !isPlainSize(right)) decline("a state changes its shape");
    requireOfSizes(site, assumptionGuard({ relation: "equal", left, right }));
  }
  return { ...next, shape: state.shape };
}

/** Whether a call copies elements to the same places in a buffer of the same form. */
const mirrors = (call: KernelCall): call is KernelCall & { kind: "copy" } =>
  call.kind === "copy" &&
  D.sameLayout(call.input, call.output) &&
  call.input.buffer.storage === call.output.buffer.storage &&
  D.equals(call.input.buffer.bytes, call.output.buffer.bytes);

/**
 * Where the last use of a state is to be copied to a new buffer, the state's own buffer takes the new one's place. So a
 * scatter into a carried tensor, which would first copy all of it, costs only what it writes.
 */
export function updatedInPlace(body: InlinedBody, states: readonly View[]): InlinedBody {
  const touched = body.calls.map((call) => Object.values(kernelAccesses(call)).flat() as PlanBuffer[]);
  const lastUse = new Map(touched.flatMap((buffers, index) => buffers.map((buffer) => [buffer, index] as const)));
  for (const { buffer } of body.outputs) lastUse.set(buffer, body.calls.length);
  const seen = new Set(body.filled.map(({ buffer }) => buffer));
  /** For each buffer that lies in a state's memory, that state's buffer. */
  const homes = new Map(states.map(({ buffer }) => [buffer, buffer]));
  const kept = body.calls.filter((call, index) => {
    const isLastUse = mirrors(call) && lastUse.get(call.input.buffer) === index && !seen.has(call.output.buffer);
    const home = isLastUse ? homes.get(call.input.buffer) : undefined;
    if (isLastUse && home) homes.set(call.output.buffer, home);
    for (const buffer of touched[index]) seen.add(buffer);
    return home === undefined;
  });
  if (kept.length === body.calls.length) return body;
  const moved = (view: View): View => ({ ...view, buffer: homes.get(view.buffer) ?? view.buffer });
  return { ...body, calls: kept.map((call) => withViews(call, moved)), outputs: body.outputs.map(moved) };
}

/** Sets all states at once. A next value that still lies in a state's buffer, as after a swap, is first set aside. */
export function assignStates(plan: PlanBuilder, states: readonly View[], next: readonly View[]): void {
  const changed = states
    .map((state, slot) => ({ state, value: next[slot] }))
    .filter(({ state, value }) => value.buffer !== state.buffer || !D.sameLayout(value, state));
  const overwritten = new Set(changed.map(({ state }) => state.buffer));
  const sources = changed.map(({ value }) => {
    if (!overwritten.has(value.buffer)) return value;
    const aside = plan.allocate(value.dtype, value.shape);
    plan.copy(value, aside);
    return aside;
  });
  for (const [index, { state }] of changed.entries()) plan.copy(sources[index], state);
}
