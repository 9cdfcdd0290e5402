/** Operators that act on each frame alone. */
import { present } from "../../../errors.ts";
import type { OutletId } from "../../../graph/ids.ts";
import { delayed, readyDelay, type Signal } from "../signal.ts";
import type { Result, Site, StreamOp } from "../site.ts";
import { refuse } from "../timeline.ts";

/** The signals at one delay, which is the least that they allow. A margin that they all share is left for later. */
export function aligned({ step, earliest }: Site, signals: readonly Signal[]): Signal[] {
  const varying = signals.filter(({ isUniform }) => !isUniform);
  const [first = signals[0]] = varying;
  const agrees = ({ delay, margin }: Signal) => delay === first.delay && margin === first.margin;
  const areReady = varying.every(agrees) && first.delay + (first.margin?.before ?? 0) >= earliest;
  const delay = areReady ? first.delay : varying.reduce((most, signal) => Math.max(most, readyDelay(signal)), earliest);
  return signals.map((signal) => {
    if (!signal.isUniform) return areReady ? signal : delayed(step, signal, delay);
    const { frames, rows, margin, isUniform } = first;
    return { ...signal, frames, rows, delay, margin: areReady ? margin : undefined, isUniform };
  });
}

/** What an op that acts on each frame alone makes of a signal. */
export const framewise = ({ delay, rows, margin, isUniform }: Signal, tensor: OutletId): Result => ({
  tensor,
  delay,
  rows,
  margin,
  isUniform,
});

export const unmerged = (signal: Signal): Signal =>
  signal.rows === 1
    ? signal
    : refuse("it works along an axis into which a reshape has merged time and an earlier axis");

/** Input 0, for an op that works along its time axis. */
export const soleSignal = (site: Site): Signal => unmerged(aligned(site, [site.signal(0)])[0]);

export const eachFrame: StreamOp = (site) => {
  const { node, op, step, timed } = site;
  const path = present(site.path);
  for (const { slot, axis } of path.inputs) {
    if (!timed.includes(slot) && op.has(slot) && op.shape(slot)[axis] !== 1) {
      refuse(`its input ${slot} has a fixed size along the time axis`);
    }
  }
  const signals = aligned(site, timed.map(site.signal));
  const [first] = signals;
  for (const { frames, rows } of signals) {
    if (frames !== first.frames || rows !== first.rows) refuse("the frames of its inputs come at different rates");
  }
  const sizes = timed.map((slot) => op.shape(slot)[site.signal(slot).axis]);
  for (const size of sizes) step.timeline.require({ relation: "equal", left: sizes[0], right: size });
  const tensors = new Map(timed.map((slot, index) => [slot, signals[index].tensor]));
  const outputs = site.copy(node.inputs.map((_, slot) => tensors.get(slot) ?? site.still(slot)));
  return outputs.map((tensor, slot) =>
    path.outputs.some((output) => output.slot === slot) ? framewise(first, tensor) : undefined,
  );
};
