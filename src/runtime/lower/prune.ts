import type { OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import type { Region } from "../../kernels/index.ts";
import { regionsOf } from "../memory/commands.ts";
import type { Segment, Step } from "../steps.ts";

/** A value outside the arena, or a region in it. */
type Place = OutletId | Region;

export function readBy(step: Step): Place[] {
  if (step.kind === "launch") return regionsOf(step.launch, "read");
  if (step.kind === "interpret") return step.node.sources();
  return step.kind === "known" ? [] : [step.kind === "upload" ? step.outlet : step.view.region];
}

export function writtenBy(step: Step): Place[] {
  if (step.kind === "launch") return regionsOf(step.launch, "write");
  if (step.kind === "interpret") return step.node.outputs.map(({ id }) => id);
  return [step.kind === "upload" ? step.view.region : step.outlet];
}

/** Drops the steps whose results nothing reads, such as those of a tensor of which only the shape matters. */
export function dropUnneeded(model: Model, segments: readonly Segment[]): void {
  const needed = new Set<Place>(model.outputs.map(({ outlet }) => outlet));
  for (const segment of segments.toReversed()) {
    const kept: Step[] = [];
    for (const step of segment.steps.toReversed()) {
      if (!writtenBy(step).some((place) => needed.has(place))) continue;
      for (const place of readBy(step)) needed.add(place);
      kept.push(step);
    }
    segment.steps = kept.reverse();
    for (const { outlet } of segment.binds) needed.add(outlet);
  }
}
