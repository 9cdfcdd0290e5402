import type { OutletId } from "../../graph/ids.ts";
import type { Region } from "../../backends/cpu/contract.ts";
import { regionsOf } from "../memory/commands.ts";
import type { Plan, Step } from "../steps.ts";

/** A value outside the arena, or a region in it. */
type Place = OutletId | Region;

export function readBy(step: Step): Place[] {
  if (step.kind === "launch") return regionsOf(step.launch, "read");
  if (step.kind === "interpret") return step.inputs.filter((input) => input !== undefined);
  return step.kind === "known" ? [] : [step.kind === "upload" ? step.outlet : step.view.region];
}

export function writtenBy(step: Step): Place[] {
  if (step.kind === "launch") return regionsOf(step.launch, "write");
  if (step.kind === "interpret") return [...step.outputs];
  return [step.kind === "upload" ? step.view.region : step.outlet];
}

/** Drops the steps whose results nothing reads, such as those of a tensor of which only the shape matters. */
export function dropUnneeded(plan: Plan): Plan {
  const needed = new Set<Place>(plan.outputs);
  for (const segment of plan.segments.toReversed()) {
    const kept: Step[] = [];
    for (const step of segment.steps.toReversed()) {
      if (!writtenBy(step).some((place) => needed.has(place))) continue;
      for (const place of readBy(step)) needed.add(place);
      kept.push(step);
    }
    segment.steps = kept.reverse();
    for (const { outlet } of segment.binds) needed.add(outlet);
  }
  return plan;
}
