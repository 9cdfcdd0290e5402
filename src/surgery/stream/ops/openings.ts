/** Tensors of a fixed size that are cut from the first frames of a signal, as `x[:, :1]` is in pre-emphasis. */
import * as D from "../../../dims/index.ts";
import { opName } from "../../../graph/op.ts";
import { sliceRanges } from "../../../ops/layout/slices.ts";
import { delayed } from "../signal.ts";
import { type Opening, type Site, withFirstInput } from "../site.ts";
import { unmerged } from "./frames.ts";
import { boundsOf } from "./framing.ts";
import { sliced, splitParts } from "./layout.ts";

/** The first `count` frames of input 0. A state collects them as they arrive, and then keeps them. */
function firstFrames(site: Site, count: number): Opening {
  const { step } = site;
  const { tensor, axis, frames, delay, length } = delayed(step, unmerged(site.signal(0)), 0);
  step.timeline.require({ relation: "atMost", left: count, right: length });
  const kept = step.state(step.dtype(tensor), step.shape(tensor).with(axis, count));
  const places = step.op("Sub", [step.offsets(count), step.firstIndex(frames, delay)]);
  const haveArrived = step.along(step.op("Less", [places, 0]), tensor, axis);
  kept.next = step.select(haveArrived, kept.input, step.pick(tensor, axis, places));
  return { tensor: kept.next, readyChunk: Math.floor((delay + count - 1) / frames) };
}

type Cut = (site: Site) => (Opening | undefined)[];

const slice: Cut = (site) => {
  const { op, step } = site;
  const ranges = sliceRanges(op);
  const along = ranges.find(({ axis }) => axis === site.signal(0).axis);
  if (!along) return [];
  const [start, count, stride] = [along.start, along.count, along.step].map((dim) => step.timeline.fixed(dim));
  if (count === 0) return [];
  const opening = firstFrames(site, Math.max(start, start + (count - 1) * stride) + 1);
  return [{ ...opening, tensor: sliced(step, opening.tensor, ranges) }];
};

const gather: Cut = (site) => {
  const { op } = site;
  const [low, high] = boundsOf(op, 1) ?? [-1, -1];
  if (!(low >= 0) || op.axis(op.int("axis"), op.rank(0)) !== site.signal(0).axis) return [];
  const opening = firstFrames(site, high + 1);
  return [{ ...opening, tensor: site.copy(withFirstInput(site, opening.tensor))[0] }];
};

const split: Cut = (site) => {
  const { step } = site;
  const { timeline } = step;
  return (
    splitParts(site)?.map(({ start, count }) => {
      const end = D.add(start, count);
      if (timeline.grows(end) || timeline.fixed(count) === 0) return undefined;
      const opening = firstFrames(site, timeline.fixed(end));
      const tensor = step.slice(opening.tensor, site.signal(0).axis, timeline.fixed(start), timeline.fixed(count));
      return { ...opening, tensor };
    }) ?? []
  );
};

const CUTS = new Map<string, Cut>([
  ["Slice", slice],
  ["Gather", gather],
  ["Split", split],
]);

/** For each output of a node that reads a signal, the opening that it is, if it is one. */
export const openingsOf: Cut = (site) => CUTS.get(opName(site.node.op))?.(site) ?? [];
